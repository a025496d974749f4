"""What passes between the CPU stage and a captioner. Free of torch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from raycap.schema import Pixels


@dataclass(frozen=True, eq=False)
class Part:
    """One array of a model's input: an 8-bit tile, or one tensor of the model's processor."""

    array: np.ndarray
    digest: bytes

    @classmethod
    def of(cls, array: np.ndarray) -> Part:
        array = np.ascontiguousarray(array)
        return cls(array, hashlib.sha256(array.data).digest() + repr(array.shape).encode())


View = dict[str, Part]
"""One image as the model takes it, by part name."""


def digests(view: View) -> tuple[bytes, ...]:
    return tuple(part.digest for part in view.values())


@dataclass(frozen=True)
class Caption:
    text: str
    tokens: tuple[int, ...]
    truncated: bool
    original_logprob: float
    """log p(the original's caption | this view), in nats."""


@dataclass(frozen=True)
class Request:
    """An image and its variants, which all have its size."""

    size: tuple[int, int]
    original: View
    variants: Sequence[View] = ()
    known: Caption | None = None
    """The original's caption, where it has been paid for already."""


@dataclass(frozen=True)
class Reply:
    original: Caption
    variants: list[Caption]


class Preprocessor(Protocol):
    def prepare(self, original: Pixels) -> tuple[View, Callable[[Pixels], View]]:
        """The original's view, and the function that gives the view of any of its variants."""


class Captioner(Protocol):
    def caption(self, requests: Sequence[Request]) -> list[Reply]: ...
