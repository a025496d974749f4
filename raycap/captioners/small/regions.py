"""What a model is shown of a box. Boxes are [n, 4] of x, y, width and height."""

import numpy as np

from raycap.captioners.small.design import squashed
from raycap.schema import Pixels


def crop(pixels: Pixels, box: np.ndarray) -> Pixels:
    """At least one pixel, wherever the box is."""
    size = np.array(pixels.shape[1::-1])
    left, top = low = np.floor(box[:2]).astype(int).clip(0, size - 1)
    right, bottom = np.ceil(box[:2] + box[2:]).astype(int).clip(low + 1, size)
    return pixels[top:bottom, left:right]


def region_tiles(pixels: Pixels, boxes: np.ndarray, side: int) -> list[Pixels]:
    """The whole image, and then each box."""
    return [squashed(part, side) for part in (pixels, *(crop(pixels, box) for box in boxes))]


def positions_of(pixels: Pixels, boxes: np.ndarray) -> np.ndarray:
    """Corners, centre and size, with the image running from -1 to 1."""
    size = np.array(pixels.shape[1::-1])
    low, extent = 2 * boxes[:, :2] / size - 1, 2 * boxes[:, 2:] / size
    return np.hstack([low, low + extent, low + extent / 2, extent])
