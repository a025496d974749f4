"""All that a training worker is told. Free of torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raycap.models.files import ModelFiles
from raycap.models.small.design import Design

EVALUATION_BEAMS = {"greedy": 1, "beam 3": 3}


class Sample(NamedTuple):
    """An image or a region: the keys of its stored views, and what is said of it."""

    keys: list[str]
    sentences: list[list[int]]


@dataclass(frozen=True)
class Lesson:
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


class Learned(NamedTuple):
    weights: bytes
    """Those of the best epoch, as safetensors."""
    history: list[dict[str, Any]]
    captions: dict[str, dict[str, str]]
    """By decoding and key."""
