"""Compares a captioner with plain `generate`, on a probe image and a variant of it."""

import platform
from collections.abc import Sequence

import numpy as np
import torch
from skimage import data

from raycap.captioners.interface import Caption, Captioner, Preprocessor, Request

# Of a token's log-probability, in nats. In bf16 the order of sums alone changes captions.
MAX_GAP = {"exact": 0.01, "fast": 1.0}


def device_type(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"


def probe(
    captioner: Captioner, preprocessor: Preprocessor, known: Caption | None = None
) -> list[Caption]:
    """With `known`, the variant is scored on that caption."""
    pixels = np.ascontiguousarray(data.chelsea()[90:200])  # a strip, so that it has few tiles
    hidden = pixels.copy()
    hidden[10:100, 120:360] = 0
    view, view_of = preprocessor.prepare(pixels)
    (reply,) = captioner.caption([Request(view, [view_of(hidden)], known)])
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
