"""What a trained model's config.json says. Free of torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import regex
from PIL import Image

from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.schema import FORMAT_VERSION, Pixels
from raycap.settings import DEFAULT_DETECTOR, SIGLIP
from raycap.words import LETTERS, normalized, spaced

CONFIG, WEIGHTS = "config.json", "model.safetensors"
CAPTIONER, REGION = "raycap-captioner", "raycap-region"
# Each encoder's standard weights, and the side that an image is squashed to.
ENCODERS = {
    "resnet": ("microsoft/resnet-50", 224),
    "bottom-up": (DEFAULT_DETECTOR, 320),
    "siglip": (SIGLIP, 224),
}
END, UNKNOWN = 0, 1
"""The end token also starts a sentence."""
_TOKEN = regex.compile(rf"{LETTERS}(?:-{LETTERS})*|'s\b")


def split_words(text: str) -> list[str]:
    """As the COCO evaluation splits them, which keeps `t-shirt` whole."""
    return _TOKEN.findall(spaced(normalized(text)).lower().replace("’", "'"))


def vocabulary_of(texts: Iterable[str], min_count: int, start: Sequence[str] = ()) -> list[str]:
    counts = Counter(word for text in texts for word in split_words(text))
    new = sorted(word for word, count in counts.items() if count >= min_count)
    return list(dict.fromkeys([*(start or ("<end>", "<unknown>")), *new]))


def squashed(pixels: Pixels, side: int) -> Pixels:
    """The whole image, since a centre crop would hide what a study ablates."""
    return np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC))


@dataclass(frozen=True)
class EncoderChoice:
    kind: str
    model: str
    revision: str
    side: int

    @classmethod
    def resolve(cls, kind: str, model: str | None = None) -> EncoderChoice:
        standard, side = ENCODERS[kind]
        files = ModelFiles.resolve(model or standard)
        if kind == "siglip":
            side = files.read(CONFIG).get("vision_config", {}).get("image_size", side)
        return cls(kind, files.name, files.revision, side)

    @property
    def files(self) -> ModelFiles:
        is_folder = self.model.startswith(("/", "s3://"))
        if not is_folder:
            return ModelFiles(self.model, self.revision)
        if (files := ModelFiles.resolve(self.model)).revision != self.revision:
            raise InputError(f"encoder {self.model}: its files have changed since the training")
        return files


@dataclass(frozen=True)
class Design:
    model_type: str
    encoder: EncoderChoice
    vocabulary: list[str]
    feature_tokens: int
    feature_width: int
    width: int
    layers: int
    context: bool = False
    position: bool = False

    @classmethod
    def read(cls, files: ModelFiles) -> Design | None:
        """None if raycap did not train this model."""
        if (config := files.read(CONFIG)).get("model_type") not in (CAPTIONER, REGION):
            return None
        if config.pop("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"model {files.name}: written by a newer raycap; upgrade to read it")
        try:
            return cls(encoder=EncoderChoice(**config.pop("encoder")), **config)
        except (KeyError, TypeError):
            raise InputError(f"model {files.name}: its {CONFIG} is damaged") from None

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    def tokens(self, text: str) -> list[int]:
        return [self._numbers.get(word, UNKNOWN) for word in split_words(text)]

    def text(self, tokens: Sequence[int]) -> str:
        return " ".join(self.vocabulary[t] for t in tokens if t != END).replace(" 's", "'s")
