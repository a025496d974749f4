"""The 8-bit tiles that the Idefics3 (SmolVLM) image processor makes, without transformers."""

import math
from dataclasses import dataclass

from raycap.captioners.interface import Part, View, ViewOf, size_of
from raycap.captioners.smolvlm.resample import ResizeChain, Size
from raycap.schema import Pixels


def _meets(span: slice, start: int, length: int) -> bool:
    return span.start < start + length and start < span.stop


@dataclass(frozen=True)
class Tiler:
    longest_edge: int
    tile_size: int
    resample: int
    split: bool

    def prepare(self, original: Pixels) -> tuple[View, ViewOf]:
        sizes = self._sizes(original.shape[1], original.shape[0])
        chain, tile = ResizeChain(original, sizes, self.resample), self.tile_size
        # Each tile is a window on one stage of the chain: (stage, top, left).
        windows = {}
        if self.split and sizes[1] != sizes[2]:
            width, height = sizes[1]
            for top in range(0, height, self.tile_size):
                for left in range(0, width, self.tile_size):
                    windows[f"{top},{left}"] = (1, top, left)
        windows["global"] = (len(sizes) - 1, 0, 0)

        def part(resized: Pixels, top: int, left: int) -> Part:
            return Part.of(resized[top : top + tile, left : left + tile].copy())

        parts = {name: part(chain.resized[stage], *at) for name, (stage, *at) in windows.items()}

        def view_of(pixels: Pixels, prompt: str | None = None) -> View:
            own = dict(parts)
            with chain.showing(pixels) as stages:
                for name, (stage, top, left) in windows.items():
                    resized, changed = stages[stage]
                    if any(
                        _meets(rows, top, tile) and _meets(cols, left, tile)
                        for rows, cols in changed
                    ):
                        own[name] = part(resized, top, left)
            return View(own, size_of(original), prompt)

        return View(parts, size_of(original)), view_of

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
