"""Sets of pixels, from boxes and outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from raycap.schema import Instance, TextBox

Shape = tuple[int, int]  # height, width
REFERENCE_SIDE = 640
"""Sizes in pixels are for images up to this size, and grow with larger ones."""


@dataclass(frozen=True)
class Region:
    mask: np.ndarray
    """bool [height, width]"""
    rectangles: np.ndarray = field(default_factory=lambda: np.empty((0, 4), int))
    """For a region made of boxes, [boxes, 4] of left, top, right, bottom (ends excluded)."""

    @property
    def area(self) -> float:
        return np.count_nonzero(self.mask) / self.mask.size


def of_rectangles(rectangles: np.ndarray, shape: Shape) -> Region:
    mask = np.zeros(shape, bool)
    for left, top, right, bottom in rectangles:
        mask[top:bottom, left:right] = True
    return Region(mask, rectangles)


def of_boxes(boxes: Sequence[TextBox], shape: Shape) -> Region:
    """Every pixel that a box touches, clipped to the image."""
    corners = np.array([(b.x, b.y, b.x + b.width, b.y + b.height) for b in boxes]).reshape(-1, 4)
    corners = corners.round(6)  # 0.1 + 2.9 must not reach into pixel 3
    rectangles = np.hstack([np.floor(corners[:, :2]), np.ceil(corners[:, 2:])])
    rectangles = rectangles.clip(0, [shape[1], shape[0]] * 2).astype(int)
    return of_rectangles(rectangles[(rectangles[:, 2:] > rectangles[:, :2]).all(1)], shape)


def instance_mask(instances: Sequence[Instance], shape: Shape) -> np.ndarray:
    encoded = [{"size": list(shape), "counts": found.rle} for found in instances if found.rle]
    if polygons := [polygon.tolist() for found in instances for polygon in found.polygons]:
        encoded += coco_mask.frPyObjects(polygons, *shape)
    if not encoded:
        return np.zeros(shape, bool)
    return np.ascontiguousarray(coco_mask.decode(coco_mask.merge(encoded))).view(bool)


def integral(mask: np.ndarray) -> np.ndarray:
    return cv2.integral(mask.view(np.uint8))


def sums_in(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """From a mask's `integral`, [places, boxes, 4] -> [places]."""
    left, top, right, bottom = places.transpose(2, 0, 1)
    lower = table[bottom, right] - table[bottom, left]
    return (lower - table[top, right] + table[top, left]).sum(-1)


def checked(array: Any, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
    """What a plug-in returned."""
    array = np.ascontiguousarray(array)
    if (array.dtype, array.shape) != (dtype, shape):
        needed = f"{np.dtype(dtype)} {shape}"
        raise ValueError(f"it returned {array.dtype} {array.shape}, where {needed} is needed")
    return array


def scale_of(shape: tuple[int, ...]) -> float:
    return max(1.0, max(shape[:2]) / REFERENCE_SIDE)


def centre_spot(shape: Shape) -> Region:
    side = round(scale_of(shape))
    top, left = (max(0, length // 2 - side // 2) for length in shape)
    return of_rectangles(np.array([[left, top, left + side, top + side]]), shape)
