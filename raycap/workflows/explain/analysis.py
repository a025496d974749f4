"""For each word of a caption, how far hiding each part of the image lowers its log-probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from raycap.ablation.fills import apply_fill
from raycap.ablation.masks import Region, of_boxes, of_rectangles
from raycap.ablation.names import Ablation
from raycap.captioners.interface import Caption, View
from raycap.captioners.session import Session
from raycap.errors import InputError
from raycap.perception.detector import Detection
from raycap.schema import Pixels, TextBox
from raycap.words import word_spans

# Masks are kept at this size, whatever the photo's.
MAP_SIDE = 640
VIEWS_AT_ONCE = 32
JOINERS = ("'", "’", "-")


@dataclass(frozen=True)
class Explanation:
    caption: str
    words: list[str]
    spans: list[tuple[int, int]]
    """Where each word is in the caption."""
    regions: list[str]
    masks: np.ndarray
    """bool [regions, height, width], at no more than MAP_SIDE."""
    drops: np.ndarray
    """[words, regions], in nats."""

    def heat(self, word: int) -> np.ndarray:
        heat = np.zeros(self.masks.shape[1:], np.float32)
        for mask, drop in zip(self.masks, self.drops[word], strict=True):
            heat[mask] = max(0, drop)
        return heat


def map_shape(pixels: Pixels) -> tuple[int, int]:
    scale = min(1, MAP_SIDE / max(pixels.shape[:2]))
    return max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale))


def _resized(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    size = shape[1], shape[0]
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def cells(pixels: Pixels, count: int) -> dict[str, np.ndarray]:
    """About `count` of them, near to square."""
    height, width = shape = map_shape(pixels)
    rows = min(height, count, max(1, round(math.sqrt(count * height / width))))
    columns = min(width, max(1, round(count / rows)))
    ys, xs = (
        np.linspace(0, side, n + 1).astype(int)
        for side, n in zip(shape, (rows, columns), strict=True)
    )
    return {
        f"row {r}, column {c}": of_rectangles(np.array([[x[0], y[0], x[1], y[1]]]), shape).mask
        for r, y in enumerate(pairwise(ys), 1)
        for c, x in enumerate(pairwise(xs), 1)
    }


def superpixels(pixels: Pixels, count: int) -> dict[str, np.ndarray]:
    from skimage.segmentation import slic

    small = cv2.resize(pixels, map_shape(pixels)[::-1], interpolation=cv2.INTER_AREA)
    labels = slic(small, count, compactness=20, sigma=1)
    return {f"superpixel {label}": labels == label for label in np.unique(labels)}


def objects(pixels: Pixels, found: Sequence[Detection]) -> dict[str, np.ndarray]:
    """A pixel goes to the smallest object that holds it, or hiding a table would hide its cup."""
    if not found:
        raise InputError("--by objects: the detector finds none here; use cells or superpixels")
    whole = (
        of_boxes([TextBox(*d.box)], pixels.shape[:2]).mask if d.mask is None else d.mask
        for d in found
    )
    masks, owners = [_resized(m, map_shape(pixels)) for m in whole], np.full(map_shape(pixels), -1)
    for index in np.argsort([-mask.sum() for mask in masks]):
        owners[masks[index]] = index
    return {f"{found[n].label} {n + 1}": owners == n for n in np.unique(owners) if n >= 0}


def _whole_words(caption: str) -> list[tuple[int, int]]:
    """`t-shirt` and `dog's` get one heat map each."""
    spans: list[tuple[int, int]] = []
    for start, end in word_spans(caption):
        if spans and caption[spans[-1][1] : start] in JOINERS:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def explain(
    model: Session, pixels: Pixels, caption: Caption, regions: dict[str, np.ndarray], fill: Ablation
) -> Explanation:
    original, view_of = model.preprocessor.prepare(pixels)

    def hiding(mask: np.ndarray | None) -> View:
        if mask is None:
            return original
        return view_of(apply_fill(pixels, Region(_resized(mask, pixels.shape)), fill))

    masks, scores = [None, *regions.values()], []
    for start in range(0, len(masks), VIEWS_AT_ONCE):
        views = list(map(hiding, masks[start : start + VIEWS_AT_ONCE]))
        scores += [found[0] for found in model.likelihoods(views, [caption.tokens])]
    drops = np.array(scores[0]) - np.array(scores[1:])

    whole = model.model.text(caption.tokens)
    indent = len(whole) - len(whole.lstrip())
    ends = [len(model.model.text(caption.tokens[:n])) for n in range(len(caption.tokens) + 1)]
    bounds = np.array(ends) - indent
    spans = _whole_words(caption.text)
    of_word = [(bounds[:-1] < end) & (bounds[1:] > start) for start, end in spans]
    by_word = np.array(of_word, float).reshape(len(spans), drops.shape[1]) @ drops.T
    words = [caption.text[start:end] for start, end in spans]
    return Explanation(caption.text, words, spans, list(regions), np.array(masks[1:]), by_word)
