"""The registry of fills: what replaces the hidden pixels. No other pixel ever changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np

from raycap.ablation import masks, writing
from raycap.ablation.masks import Region
from raycap.ablation.names import NOISE, SCRAMBLED, WORD, WORDS_IN_PROMPT, Ablation
from raycap.registry import Decorator, Registry
from raycap.schema import Pixels
from raycap.seeding import generator

# The kernels of the 2016 study.
SMALL_KERNEL, LARGE_MEDIAN = 7, 71
INPAINT_RADIUS = 3
NOISE_LEVELS = 8
# OpenCV counts a window's pixels in 16 bits.
WIDEST_MEDIAN = 255

Random = Callable[[], np.random.Generator]


class Fill:
    takes_size = False
    is_random = False
    needs_surroundings = False
    only_on: str | None = None
    """The one region that it goes with, which then takes no other fill."""
    control: str | None = None
    """The fill that, on the same region, is its control."""

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        """An image of the same size, of which only the region is taken."""
        raise NotImplementedError


FILLS = Registry[Fill]("fill", __name__)


def register_fill(name: str, *, control: Any = None) -> Decorator:
    """For `f(pixels, mask, rng)`, which gives an image of the same size.

    `control` is another such function. A Fill subclass may be registered too.
    """
    return FILLS.registering(name, _FromFunction, control)


def general_fills() -> list[str]:
    """Those that can hide any region."""
    special = (WORD, SCRAMBLED)
    return [name for name, fill in FILLS.parts.items() if not (fill.only_on or name in special)]


def apply_fill(pixels: Pixels, region: Region, ablation: Ablation, *seed: Any) -> Pixels:
    random = partial(generator, 0, "fill", *seed)
    painted = FILLS[ablation.fill].paint(pixels, region, ablation.size, random)
    return cv2.copyTo(painted, region.mask.view(np.uint8), pixels.copy())


class _FromFunction(Fill):
    is_random = True

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        with FILLS.calling(self._name):
            painted = self._function(pixels.copy(), region.mask.copy(), random())
            return masks.checked(painted, np.uint8, pixels.shape)


@register_fill("blackout")
class Blackout(Fill):
    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        return np.zeros_like(pixels)


@register_fill("grey")
class Grey(Fill):
    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        return np.full_like(pixels, 128)


@register_fill("noise")
class Noise(Fill):
    is_random = True

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        return random().integers(0, 256, pixels.shape, np.uint8)


@register_fill("gaussian")
class Gaussian(Fill):
    takes_size, area_kernel = True, SMALL_KERNEL

    def blur(self, pixels: Pixels, kernel: int) -> Pixels:
        return cv2.GaussianBlur(pixels, (kernel, kernel), kernel)

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        painted = np.empty_like(pixels)
        standard = SMALL_KERNEL if len(region.rectangles) else self.area_kernel
        standard = int(standard * masks.scale_of(pixels.shape)) | 1
        for (left, top, right, bottom), kernel in _windows(region, size, standard):
            reach = kernel // 2
            x, y = max(0, left - reach), max(0, top - reach)
            window = np.ascontiguousarray(pixels[y : bottom + reach, x : right + reach])
            blurred = self.blur(window, kernel)
            painted[top:bottom, left:right] = blurred[top - y : bottom - y, left - x : right - x]
        return painted


@register_fill("median")
class Median(Gaussian):
    area_kernel = LARGE_MEDIAN

    def blur(self, pixels: Pixels, kernel: int) -> Pixels:
        if kernel <= WIDEST_MEDIAN:
            return cv2.medianBlur(pixels, kernel)
        height, width = pixels.shape[:2]
        size = [max(1, round(side * WIDEST_MEDIAN / kernel)) for side in (width, height)]
        reduced = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.medianBlur(reduced, WIDEST_MEDIAN), (width, height))


@register_fill("inpaint")
class Inpaint(Fill):
    needs_surroundings = True

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        mask = region.mask.view(np.uint8)
        blacked = cv2.copyTo(np.zeros_like(pixels), mask, pixels.copy())  # nothing may show through
        return cv2.inpaint(blacked, mask, INPAINT_RADIUS, cv2.INPAINT_TELEA)


@register_fill(WORD)
class Word(Fill):
    control = SCRAMBLED

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        return writing.written(pixels, region, size)


@register_fill(SCRAMBLED)
class Scrambled(Fill):
    is_random = True

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        return writing.written(pixels, region, writing.scrambled(size, random()))


@register_fill(NOISE.fill)
class Nudge(Fill):
    only_on = NOISE.region

    def paint(self, pixels: Pixels, region: Region, size: str, random: Random) -> Pixels:
        painted, spot = np.empty_like(pixels), pixels[region.mask]
        painted[region.mask] = np.where(spot < 128, spot + NOISE_LEVELS, spot - NOISE_LEVELS)
        return painted


@register_fill(WORDS_IN_PROMPT.fill)
class Words(Blackout):
    only_on = WORDS_IN_PROMPT.region


def _windows(region: Region, size: str, standard: int) -> list[tuple[list[int], int]]:
    """The rectangles to filter, each with its kernel. Filtering only these is much quicker."""
    rectangles = region.rectangles.tolist()
    if size == "auto":
        sized = [(r, max(standard, (r[3] - r[1]) | 1)) for r in rectangles]
        return sorted(sized, key=lambda window: window[1])  # where boxes overlap, the wider wins
    if not rectangles:
        left, top, width, height = cv2.boundingRect(region.mask.view(np.uint8))
        rectangles = [[left, top, left + width, top + height]]
    return [(rectangle, int(size or standard)) for rectangle in rectangles]
