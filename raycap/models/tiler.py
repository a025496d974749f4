"""The 8-bit tiles that the Idefics3 (SmolVLM) image processor makes, without transformers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raycap.models.interface import Part, View
from raycap.models.resample import Patch, ResizeChain, Size, unpack
from raycap.schema import Pixels


@dataclass(frozen=True)
class Tiler:
    longest_edge: int
    tile_size: int
    resample: int
    split: bool

    def prepare(self, original: Pixels) -> tuple[View, Callable[[Pixels], View]]:
        sizes = self._sizes(original.shape[1], original.shape[0])
        chain = ResizeChain(original, sizes, self.resample)
        # Each tile is a window on one stage of the chain: (stage, top, left).
        windows = {}
        if self.split and sizes[1] != sizes[2]:
            width, height = sizes[1]
            for top in range(0, height, self.tile_size):
                for left in range(0, width, self.tile_size):
                    windows[f"{top},{left}"] = (1, top, left)
        windows["global"] = (len(sizes) - 1, 0, 0)

        def crop(stage: int, top: int, left: int) -> np.ndarray:
            bottom, right = top + self.tile_size, left + self.tile_size
            return chain.resized[stage][top:bottom, left:right].copy()

        view = {name: Part.of(unpack(crop(*window))) for name, window in windows.items()}

        def variant_view(variant: Pixels) -> View:
            patches = chain.patches(variant)
            parts = dict(view)
            for name, (stage, top, left) in windows.items():
                patch = self._within(patches[stage], top, left)
                if patch.values.size:
                    tile = crop(stage, top, left)
                    band = tile[patch.rows]
                    band[:, patch.columns] = patch.values
                    tile[patch.rows] = band
                    parts[name] = Part.of(unpack(tile))
            return parts

        return view, variant_view

    def _within(self, patch: Patch, top: int, left: int) -> Patch:
        rows = slice(*np.searchsorted(patch.rows, [top, top + self.tile_size]))
        columns = slice(*np.searchsorted(patch.columns, [left, left + self.tile_size]))
        values = patch.values[rows, columns]
        return Patch(patch.rows[rows] - top, patch.columns[columns] - left, values)

    def _sizes(self, width: int, height: int) -> list[Size]:
        """The processor's resizes. Its float rounding decides tile counts, so it is kept as is."""

        def fit(width: int, height: int, long: int, round_up_to: int) -> Size:
            ratio = width / height
            short = int(long / ratio) if width >= height else int(long * ratio)
            short = max(1, math.ceil(short / round_up_to) * round_up_to)
            return (long, short) if width >= height else (short, long)

        tile = self.tile_size
        sizes = [fit(width, height, self.longest_edge, 2)]
        if self.split:
            sizes.append(fit(*sizes[0], math.ceil(max(sizes[0]) / tile) * tile, tile))
        return [*sizes, (tile, tile)]
