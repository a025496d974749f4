"""Train one of raycap's own models."""

from typing import Literal

from raycap.options import REQUIRED, Command, Options, option, positional
from raycap.spec import CAPTIONS, JobSpec, Location, Locations, OptionalLocation, OptionalText


class TrainSpec(JobSpec):
    encoder: Literal["resnet", "bottom-up", "siglip"] = option("resnet", "It stays frozen.")
    encoder_model: OptionalText = option(None, "Other weights of that kind.", "ID")
    epochs: int = option(6, "The most passes.", ge=1, le=1000)
    patience: int = option(2, "Stop after N passes with no gain.", ge=1)
    batch: int = option(24, "Images a step, over all workers.", ge=1, le=4096)
    learning_rate: float = option(1e-3, "At its peak.", "R", gt=0, lt=1)
    width: int = option(256, "Of the transformer.", ge=32, le=2048, multiple_of=32)
    layers: int = option(3, "Of the decoder.", ge=1, le=24)
    min_count: int = option(3, "Rarer words are unknown.", ge=1)
    validation_share: float = option(0.2, "Of the images.", "P", gt=0, lt=1)
    workers: int = option(1, "Ray Train's workers.", ge=1, le=256)
    reuse: OptionalLocation = option(None, "Take features from an earlier training.", "DIR")


class CaptionerSpec(TrainSpec):
    """Train a small captioner, which --model then takes."""

    captions: Location = option(REQUIRED, CAPTIONS, "FILE")
    train_list: OptionalLocation = option(None, "One file name or id a line.", "FILE")
    validation_list: OptionalLocation = option(None, "Likewise.", "FILE")
    test_list: OptionalLocation = option(None, "Likewise; scored at the end.", "FILE")
    flip: bool = option(False, "Also learn from mirrored images.")
    crop: bool = option(False, "Also learn from random crops.")
    corpus: Locations = option((), "Text to learn from first.", "FILE")
    corpus_epochs: int = option(2, "Passes over it.", ge=1, le=100)


class RegionSpec(TrainSpec):
    """Train a model of the phrases for a box, which `ground --model` then takes."""

    queries: Location = option(REQUIRED, "Phrases with their boxes.", "FILE")
    split: str | None = option(None, "Only this split of them.", "NAME")
    start: OptionalText = option(None, "A trained captioner to start from.", "DIR")
    context: bool = option(True, "See the whole image.")
    position: bool = option(True, "Know the box's place.")
    min_count: int = option(1, "Rarer words are unknown.", ge=1)


class TreeLstmSpec(Options):
    """Train the tree_lstm metric on SICK."""

    sick: Location = positional(
        "Holds SICK_train.txt and SICK_trial.txt.", "DIR", kw_only=False, flag=True
    )
    out: Location = positional("Where tree_lstm.safetensors goes.", "DIR", kw_only=False, flag=True)
    epochs: int | None = option(None, "Passes.", ge=1)
    seed: int = option(0, "For weights and order.", ge=0)


COMMANDS = {
    "train captioner": Command(CaptionerSpec, "train_captioner"),
    "train region": Command(RegionSpec, "train_region"),
    "train tree-lstm": Command(TreeLstmSpec, "train_tree_lstm", "correlations"),
}
