"""What passes between the CPU stage and a captioner. Free of torch."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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


@dataclass(frozen=True, eq=False)
class View:
    """One image as the model takes it."""

    parts: dict[str, Part]
    size: tuple[int, int]
    """The image's own width and height."""
    prompt: str | None = None
    """In place of the model's."""

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for views that the model cannot tell apart."""
        return self.prompt, *(part.digest for part in self.parts.values())


def size_of(pixels: Pixels) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


class Failure(NamedTuple):
    cause: str
    retry: bool
    """Whether asking again on a later run may help."""


@dataclass(frozen=True)
class Caption:
    text: str
    tokens: tuple[int, ...]
    truncated: bool
    original_logprobs: tuple[float, ...] | None
    """log p(the original's caption | this view), in nats: by token, or only their sum."""
    failure: Failure | None = None
    """Why this view has no caption, though others of its batch do."""

    @classmethod
    def failed(cls, cause: str, *, retry: bool) -> Caption:
        return cls("", (), False, None, Failure(cause, retry))

    @property
    def original_logprob(self) -> float | None:
        return None if self.original_logprobs is None else sum(self.original_logprobs)


@dataclass(frozen=True)
class Request:
    """An image and its variants, which all have its size."""

    original: View
    variants: Sequence[View] = ()
    known: Caption | None = None
    """The original's caption, where it has been paid for already."""


@dataclass(frozen=True)
class Reply:
    original: Caption
    variants: list[Caption]


class Reading(NamedTuple):
    """One way to put a question: the photos shown, the prompt, and the answer so far."""

    shown: Sequence[int]
    prompt: str | None
    opening: str = ""
    weight: float = 1.0


class ViewOf(Protocol):
    def __call__(self, pixels: Pixels, prompt: str | None = None) -> View: ...


class Preprocessor(Protocol):
    def prepare(self, original: Pixels) -> tuple[View, ViewOf]:
        """The original's view, and the function that gives the view of any of its variants."""


class WholeImages:
    """For a captioner that takes the pixels as they are."""

    def prepare(self, original: Pixels) -> tuple[View, ViewOf]:
        return self.view(original), self.view

    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        return View({"pixels": Part.of(pixels)}, size_of(pixels), prompt)


class Captioner(Protocol):
    def caption(self, requests: Sequence[Request]) -> list[Reply]: ...


class Likelihoods(Protocol):
    """What a captioner that gives scores has as `likelihoods`."""

    def of_opening(self, views: Sequence[View], word: str) -> list[float]:
        """For each view, the log-probability that the answer starts with the word."""

    def of_tokens(self, view: View, tokens: Sequence[int]) -> list[float]: ...
