"""Arrays of boxes: [n, 4] of x, y, width and height."""

import numpy as np
from pycocotools import mask as coco_mask


def overlaps(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Intersection over union, [len(one), len(other)]."""
    if not (len(one) and len(other)):
        return np.zeros((len(one), len(other)))
    return coco_mask.iou(np.array(one, float), np.array(other, float), [0] * len(other))


def union(boxes: np.ndarray) -> np.ndarray:
    low = boxes[:, :2].min(0)
    return np.r_[low, (boxes[:, :2] + boxes[:, 2:]).max(0) - low]


def part_of(box: np.ndarray, shares: tuple[float, float, float, float]) -> np.ndarray:
    """`shares` is a box within the unit square."""
    return np.r_[box[:2] + box[2:] * shares[:2], box[2:] * shares[2:]]


def distinct(boxes: np.ndarray, most_overlap: float) -> np.ndarray:
    """Marks each box that is not too like an earlier marked one."""
    alike, kept = overlaps(boxes, boxes) > most_overlap, np.zeros(len(boxes), bool)
    for index in range(len(boxes)):
        kept[index] = not (alike[index] & kept).any()
    return kept
