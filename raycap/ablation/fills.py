"""What replaces the hidden pixels. Pixels outside the region never change."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import cv2
import numpy as np

from raycap.ablation.regions import Region
from raycap.schema import Pixels

if TYPE_CHECKING:
    from raycap.ablation.names import Ablation

# The kernels of the 2016 study, for images of up to 640 px.
REFERENCE_SIDE = 640
SMALL_KERNEL, LARGE_MEDIAN = 7, 71
INPAINT_RADIUS = 3
NOISE_LEVELS = 8
# OpenCV counts a window's pixels in 16 bits.
WIDEST_MEDIAN = 255


def scale_of(pixels: Pixels) -> float:
    return max(1.0, max(pixels.shape[:2]) / REFERENCE_SIDE)


def apply_fill(pixels: Pixels, region: Region, ablation: Ablation) -> Pixels:
    variant, mask = pixels.copy(), region.mask.view(np.uint8)
    if ablation.fill == "nudge":
        spot = pixels[region.mask]
        variant[region.mask] = np.where(spot < 128, spot + NOISE_LEVELS, spot - NOISE_LEVELS)
    elif ablation.fill in FILTERS:
        for rectangle, kernel in _windows(region, ablation, scale_of(pixels)):
            _filter_window(pixels, variant, mask, rectangle, kernel, FILTERS[ablation.fill])
    else:
        cv2.copyTo(np.zeros_like(pixels), mask, variant)  # so that nothing hidden can show through
        cv2.copyTo(PAINTS[ablation.fill](variant, mask), mask, variant)
    return variant


def _gaussian(pixels: Pixels, kernel: int) -> Pixels:
    return cv2.GaussianBlur(pixels, (kernel, kernel), kernel)


def _median(pixels: Pixels, kernel: int) -> Pixels:
    if kernel <= WIDEST_MEDIAN:
        return cv2.medianBlur(pixels, kernel)
    height, width = pixels.shape[:2]
    size = [max(1, round(side * WIDEST_MEDIAN / kernel)) for side in (width, height)]
    reduced = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(reduced, WIDEST_MEDIAN), (width, height))


Filter = Callable[[Pixels, int], Pixels]
FILTERS: dict[str, Filter] = {"gaussian": _gaussian, "median": _median}
"""Fills that take a kernel's size."""
PAINTS: dict[str, Callable[[Pixels, np.ndarray], Pixels]] = {
    "blackout": lambda blacked, _: blacked,
    "inpaint": lambda blacked, mask: cv2.inpaint(blacked, mask, INPAINT_RADIUS, cv2.INPAINT_TELEA),
}
"""Fills that see the image with the region blacked out, and its mask."""
FILLS = sorted(FILTERS | PAINTS)
Rectangle = tuple[int, int, int, int]


def _windows(region: Region, ablation: Ablation, scale: float) -> list[tuple[Rectangle, int]]:
    """The rectangles to filter, each with its kernel. Filtering only these is much quicker."""
    is_large = ablation.fill == "median" and not ablation.is_on_text
    kernel = int((LARGE_MEDIAN if is_large else SMALL_KERNEL) * scale) | 1
    rectangles = region.rectangles.tolist()
    if ablation.size == "auto":
        sized = [(r, max(kernel, (r[3] - r[1]) | 1)) for r in rectangles]
        return sorted(sized, key=lambda window: window[1])  # where boxes overlap, the wider wins
    if not rectangles:
        left, top, width, height = cv2.boundingRect(region.mask.view(np.uint8))
        rectangles = [(left, top, left + width, top + height)]
    return [(rectangle, int(ablation.size or kernel)) for rectangle in rectangles]


def _filter_window(
    source: Pixels,
    target: Pixels,
    mask: np.ndarray,
    rectangle: Rectangle,
    kernel: int,
    blur: Filter,
) -> None:
    left, top, right, bottom = rectangle
    reach = kernel // 2
    x, y = max(0, left - reach), max(0, top - reach)
    filtered = blur(np.ascontiguousarray(source[y : bottom + reach, x : right + reach]), kernel)
    inner = np.s_[top:bottom, left:right]
    cv2.copyTo(filtered[top - y : bottom - y, left - x : right - x], mask[inner], target[inner])
