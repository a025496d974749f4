"""A chain of Pillow's resizes, byte for byte, that redoes for a variant only what differs.

Pillow resizes one axis at a time, with 22-bit weights, and rounds to 8 bits in between. Those sums
are exact in float64, so a pass can be a banded matrix product, at the speed of BLAS.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import permutations, starmap
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from raycap.schema import Pixels

Size = tuple[int, int]  # width, height
Window = tuple[slice, slice]  # rows, columns

ONE = 1 << 22
BLOCK = 8
"""Output lines in one product. More would multiply more of the band's zeros."""
CELL = 8
"""Changes are found on a grid of this many pixels."""
MAX_WINDOWS = 24


def _bicubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4))


# By Pillow's number for it: the filter's reach, and its value at a distance within that.
FILTERS: dict[int, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    1: (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    2: (1, lambda x: 1 - x),
    3: (2, _bicubic),
}


class _Bands(NamedTuple):
    """Block b of the output is `weights[b] @ lines[starts[b] : starts[b] + width]`."""

    starts: np.ndarray
    weights: np.ndarray


@lru_cache(maxsize=64)
def _bands(before: int, after: int, resample: int) -> _Bands:
    reach, kernel = FILTERS[resample]
    scale = before / after
    stretch = max(scale, 1.0)
    blocks = -(-after // BLOCK)
    centres = (
        np.arange(blocks * BLOCK).clip(max=after - 1).reshape(blocks, BLOCK, 1) + 0.5
    ) * scale
    first = (centres - reach * stretch + 0.5).astype(int).clip(min=0)
    end = (centres + reach * stretch + 0.5).astype(int).clip(max=before)
    width = int((end[:, -1] - first[:, 0]).max())
    starts = first[:, 0, 0].clip(max=before - width)
    lines = starts[:, None, None] + np.arange(width)
    distance = abs((lines - centres + 0.5) * (1 / stretch))
    weights = np.where((first <= lines) & (lines < end) & (distance < reach), kernel(distance), 0)
    weights /= weights.cumsum(-1)[..., -1:]  # summed in Pillow's order
    return _Bands(starts, np.trunc(weights * ONE + np.copysign(0.5, weights)) / ONE)


class _Pass:
    def __init__(self, axis: int, before: int, after: int, resample: int) -> None:
        self._axis, self._after, self._bands = axis, after, _bands(before, after, resample)

    def __call__(self, source: Pixels, changed: Window) -> tuple[Window, Pixels]:
        """The part of the output that `changed` bears on, and its pixels."""
        starts, weights = self._bands
        along, across, width = changed[self._axis], changed[1 - self._axis], weights.shape[2]
        first, end = np.searchsorted(starts, [along.start - width + 1, along.stop]).tolist()
        read = slice(starts[first], starts[end - 1] + width)
        lines = cv2.transpose(source[across, read]) if self._axis else source[read, across]
        flat = lines.reshape(len(lines), -1)
        made = np.empty(((end - first) * BLOCK, flat.shape[1]), np.uint8)
        # Narrow windows take many blocks a call, and wide ones few, to stay in the cache.
        together = max(1, (1 << 18) // (flat.shape[1] * max(BLOCK, width // 2)))
        for block in range(first, end, together):
            some = slice(block, min(end, block + together))
            offsets = (starts[some] - read.start).tolist()
            exact = flat[offsets[0] : offsets[-1] + width].astype(np.float64)
            sums = np.empty((len(offsets), BLOCK, flat.shape[1]))
            for band, offset, out in zip(weights[some], offsets, sums, strict=True):
                np.dot(band, exact[offset - offsets[0] :][:width], out=out)
            place = made[(block - first) * BLOCK :][: len(offsets) * BLOCK]
            # OpenCV rounds halves to even and Pillow upwards; the nudge is under one step of a sum.
            cv2.add(sums.reshape(place.shape), (0.5 / ONE,) * 4, dst=place, dtype=cv2.CV_8U)
        written = slice(first * BLOCK, min(end * BLOCK, self._after))
        pixels = made[: written.stop - written.start].reshape(-1, *lines.shape[1:])
        if self._axis:
            return (across, written), cv2.transpose(pixels)
        return (written, across), pixels


def _pillow_starts_vertically(source: Size, target: Size) -> bool:
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, source[::-1], np.uint8))
    return noise.resize(target) == noise.resize((source[0], target[1])).resize(target)


@cache
def _order() -> Callable[[Size, Size], bool]:
    """Which pass is first depends on Pillow's version. With no known rule, each size is tried."""
    rules: list[Callable[[Size, Size], bool]] = [
        lambda old, new: old[1] - new[1] > max(0, 2 * (old[0] - new[0])),
        lambda old, new: old[1] > max(new[1], 100 * old[0]),
        lambda old, new: False,
    ]
    sizes = list(permutations([(40, 40), (30, 21), (30, 20), (50, 15), (4, 401), (5, 450)], 2))
    sizes = [(old, new) for old, new in sizes if old[0] != new[0] and old[1] != new[1]]
    found = list(starmap(_pillow_starts_vertically, sizes))
    fitting = (rule for rule in rules if list(starmap(rule, sizes)) == found)
    return next(fitting, cache(_pillow_starts_vertically))


def _passes(source: Size, target: Size, resample: int) -> list[_Pass]:
    axes = (0, 1) if _order()(source, target) else (1, 0)
    lengths = [(axis, source[1 - axis], target[1 - axis]) for axis in axes]
    return [_Pass(axis, old, new, resample) for axis, old, new in lengths if old != new]


def _whole(pixels: Pixels) -> Window:
    return slice(0, pixels.shape[0]), slice(0, pixels.shape[1])


def _changed_windows(variant: Pixels, original: Pixels) -> list[Window]:
    height, width = original.shape[:2]
    differs = cv2.absdiff(variant, original).reshape(height, -1)
    differs = cv2.copyMakeBorder(
        differs, 0, -height % CELL, 0, 3 * (-width % CELL), cv2.BORDER_CONSTANT
    )
    cells = differs.reshape(-1, CELL, differs.shape[1]).max(1)
    cells = cells.reshape(len(cells), -1, 3 * CELL).max(2)
    boxes = CELL * cv2.connectedComponentsWithStats(cells)[2][1:, :4]
    if len(boxes) > MAX_WINDOWS or (boxes[:, 2] * boxes[:, 3]).sum() > height * width:
        x, y, w, h = cv2.boundingRect(cells)
        boxes = CELL * np.array([[x, y, w, h]])
    return [
        (slice(y, min(y + h, height)), slice(x, min(x + w, width))) for x, y, w, h in boxes.tolist()
    ]


class ResizeChain:
    """One original, resized to each of `sizes` in turn."""

    def __init__(self, original: Pixels, sizes: Sequence[Size], resample: int) -> None:
        self._stages, self._passes, self._stage_of_size = [original], [], []
        for size in sizes:
            height, width = self._stages[-1].shape[:2]
            for step in _passes((width, height), size, resample):
                self._passes.append(step)
                self._stages.append(step(self._stages[-1], _whole(self._stages[-1]))[1])
            self._stage_of_size.append(len(self._passes))
        self.resized = [self._stages[stage] for stage in self._stage_of_size]

    @contextmanager
    def showing(self, variant: Pixels) -> Iterator[list[tuple[Pixels, list[Window]]]]:
        """The variant at each size, and where it may differ. It borrows the original's arrays."""
        stages = [variant, *self._stages[1:]]
        changed, saved = [_changed_windows(variant, self._stages[0])], []
        try:
            for step, source, target in zip(self._passes, stages, stages[1:], strict=False):
                redone = [step(source, window) for window in changed[-1]]
                for window, pixels in redone:
                    saved.append((target[window], target[window].copy()))
                    target[window] = pixels
                changed.append([window for window, _ in redone])
            yield [(stages[stage], changed[stage]) for stage in self._stage_of_size]
        finally:
            for place, pixels in reversed(saved):
                place[...] = pixels
