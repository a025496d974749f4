"""All that a training worker is told. Free of torch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raycap.captioners.small.design import Design
from raycap.nn.files import ModelFiles

EVALUATION_BEAMS = {"greedy": 1, "beam 3": 3}


class Sample(NamedTuple):
    """An image or a region: the keys of its stored views, and what is said of it."""

    keys: list[str]
    sentences: list[list[int]]


@dataclass(frozen=True)
class TrainConfig:
    design: Design
    train: list[Sample]
    validation: list[Sample]
    features: str
    checkpoint: str
    epochs: int
    patience: int
    batch: int
    learning_rate: float
    seed: int
    corpus: list[list[int]] = field(default_factory=list)
    corpus_epochs: int = 0
    start: ModelFiles | None = None
    shown: list[str] = field(default_factory=list)
    """The keys to caption at the end."""


class TrainResult(NamedTuple):
    weights: bytes
    """Those of the best epoch, as safetensors."""
    history: list[dict[str, Any]]
    captions: dict[str, dict[str, str]]
    """By decoding and key."""
