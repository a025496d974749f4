"""Compares a captioner with plain `generate`, on a probe image and a variant of it."""

from collections.abc import Sequence

import numpy as np
from skimage import data

from raycap.captioners.interface import Caption, Captioner, Preprocessor, Request

# Of a token's log-probability, in nats. In bf16 the order of sums alone changes captions.
MAX_GAP = {"exact": 0.01, "fast": 1.0}


def probe(
    captioner: Captioner,
    preprocessor: Preprocessor,
    prompts: Sequence[str | None],
    known: Caption | None = None,
) -> list[Caption]:
    """The variant is shown with each prompt. With `known`, it is scored on that caption."""
    pixels = np.ascontiguousarray(data.chelsea()[90:200])  # a strip, so that it has few tiles
    hidden = pixels.copy()
    hidden[10:100, 120:360] = 0
    view, view_of = preprocessor.prepare(pixels)
    (reply,) = captioner.caption([Request(view, [view_of(hidden, p) for p in prompts], known)])
    return [reply.original, *reply.variants]


def difference(found: Sequence[Caption], expected: Sequence[Caption], precision: str) -> str:
    """Empty if there is none that matters."""
    for ours, theirs in zip(found, expected, strict=True):
        if precision == "exact" and ours.tokens != theirs.tokens:
            return f"it wrote {ours.text!r:.80} for {theirs.text!r:.80}"
        gap = np.abs(
            np.subtract(ours.original_logprobs or (), theirs.original_logprobs or ())
        ).max()
        if not gap <= MAX_GAP[precision]:
            return f"a log-probability was off by {gap:.2g} nats"
    return ""
