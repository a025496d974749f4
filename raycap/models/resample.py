"""A chain of Pillow resizes that redoes, for a variant, only the rows and columns that differ.

Pillow resizes one axis at a time and rounds to 8 bits in between. A horizontal pass treats each row
alone and a vertical pass each column, so resizing a subset of them gives the very same bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from raycap.schema import Pixels

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Patch:
    """Where a variant may differ from the original: the grid `rows` x `columns`, and its values."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def pack(pixels: Pixels) -> np.ndarray:
    """[height, width] uint32, a pixel an element: Pillow's own layout, and quick to index."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0]


def unpack(packed: np.ndarray) -> Pixels:
    return cv2.cvtColor(packed[..., None].view(np.uint8), cv2.COLOR_RGBA2RGB)


def _resize(packed: np.ndarray, size: Size, resample: int) -> np.ndarray:
    height, width = packed.shape
    source = Image.frombuffer("RGBX", (width, height), packed, "raw", "RGBX", 0, 1)
    resized = source.resize(size, resample).tobytes()
    return np.frombuffer(resized, np.uint32).reshape(size[1], size[0])


def _passes(source: Size, target: Size) -> list[Size]:
    """The size after each one-axis pass. Pillow starts vertically where that saves much work."""
    lost_width, lost_height = source[0] - target[0], source[1] - target[1]
    vertical_first = lost_height > 0 and lost_height > 2 * lost_width
    middle = (source[0], target[1]) if vertical_first else (target[0], source[1])
    return [after for before, after in [(source, middle), (middle, target)] if after != before]


def _difference(
    variant: np.ndarray, original: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> Patch:
    differs = variant != original
    in_rows, in_columns = np.flatnonzero(differs.any(1)), np.flatnonzero(differs.any(0))
    return Patch(rows[in_rows], columns[in_columns], variant[in_rows].take(in_columns, axis=1))


class ResizeChain:
    """One original, resized to each of `sizes` in turn."""

    def __init__(self, original: Pixels, sizes: Sequence[Size], resample: int) -> None:
        self._resample = resample
        self._stages = [pack(original)]
        self._stage_of_size = []
        for size in sizes:
            height, width = self._stages[-1].shape
            for step in _passes((width, height), size):
                self._stages.append(_resize(self._stages[-1], step, resample))
            self._stage_of_size.append(len(self._stages) - 1)
        self.resized = [self._stages[stage] for stage in self._stage_of_size]

    def patches(self, variant: Pixels) -> list[Patch]:
        """How the variant differs from `resized`, at each size."""
        source = self._stages[0]
        patches = [_difference(pack(variant), source, *map(np.arange, source.shape))]
        for before, after in zip(self._stages, self._stages[1:], strict=False):
            patch = patches[-1]
            patches.append(self._advance(patch, before, after) if patch.values.size else patch)
        return [patches[stage] for stage in self._stage_of_size]

    def _advance(self, patch: Patch, before: np.ndarray, after: np.ndarray) -> Patch:
        height, width = after.shape
        if height == before.shape[0]:
            band = before[patch.rows]
            band[:, patch.columns] = patch.values
            resized = _resize(band, (width, len(patch.rows)), self._resample)
            return _difference(resized, after[patch.rows], patch.rows, np.arange(width))
        band = before.take(patch.columns, axis=1)
        band[patch.rows] = patch.values
        resized = _resize(band, (len(patch.columns), height), self._resample)
        original = after.take(patch.columns, axis=1)
        return _difference(resized, original, np.arange(height), patch.columns)
