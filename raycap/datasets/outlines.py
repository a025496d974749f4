"""An annotation's region, from the ways in which tools write one. What is unclear is refused."""

import math
from collections import Counter
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from raycap.datasets.annotations import AnnotatedImage
from raycap.schema import Box, Instance

# pycocotools walks each edge of a polygon, so a wild coordinate would take all memory.
MAX_COORDINATE = 100_000
TOO_FEW_POINTS = "polygons of fewer than three points"


class Unusable(Exception):
    """Its text is the name of the count that the annotation goes to."""


def as_polygons(outline: Any) -> list[np.ndarray]:
    """Flat x, y arrays, from one polygon or several, each flat or a list of points."""
    if not isinstance(outline, list):
        raise ValueError
    if not outline:
        return []
    is_flat = not isinstance(outline[0], list | np.ndarray)
    if is_flat or all(len(part) == 2 and np.ndim(part) == 1 for part in outline):
        outline = [outline]
    polygons = []
    for part in outline:
        if len(part) and isinstance(part[0], dict):
            part = [(point["x"], point["y"]) for point in part]
        points = np.asarray(part, np.float64)
        if points.ndim > 1 and points.shape[-1] != 2:
            raise ValueError
        polygons.append(points.ravel())
    return polygons


def instance_of(
    entry: dict[str, Any], category: str, image: AnnotatedImage, problems: Counter[str]
) -> Instance:
    """Its mask, or its box where it has no mask at all."""
    segmentation: Any = entry.get("segmentation") or []
    if isinstance(segmentation, list) and len(segmentation) == 1 and _is_rle(segmentation[0]):
        segmentation = segmentation[0]
    is_box = entry.get("shape") == "box"
    if _is_rle(segmentation):
        if rle := _run_lengths(segmentation, image):
            return Instance(category, [], rle, is_box)
    elif polygons := [polygon for polygon in as_polygons(segmentation) if len(polygon)]:
        return Instance(category, _checked(polygons, problems), is_box=is_box)
    if not entry.get("bbox"):
        raise Unusable("objects with no outline and no box")
    return Instance(category, _checked([corners_of(entry)], problems), is_box=True)


def box_of(entry: dict[str, Any]) -> Box:
    """Where `bbox` is missing or of negative size, the outline's bounds are taken."""
    outline = entry.get("mask") or entry.get("polygon")
    bbox = entry.get("bbox")
    if outline and (not bbox or min(map(float, bbox[2:])) < 0):
        points = np.concatenate(as_polygons(outline)).reshape(-1, 2)
        bbox = [*points.min(0), *np.ptp(points, axis=0)]
    if not isinstance(bbox, list):
        raise ValueError
    x, y, width, height = map(float, bbox)
    if not math.isfinite(x + y + width + height):
        raise ValueError
    if width == 0 or height == 0:
        raise Unusable("boxes with no area")
    # A box that was dragged from its far corner has a negative size.
    return min(x, x + width), min(y, y + height), abs(width), abs(height)


def corners_of(entry: dict[str, Any]) -> np.ndarray:
    x, y, width, height = box_of(entry)
    corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
    attributes = entry.get("attributes")
    # CVAT gives a turned rectangle as its level box, and degrees clockwise about the centre.
    if isinstance(attributes, dict) and (angle := math.radians(attributes.get("rotation") or 0)):
        centre, cos, sin = corners.mean(0), math.cos(angle), math.sin(angle)
        corners = (corners - centre) @ [[cos, sin], [-sin, cos]] + centre
    return corners.ravel()


def _checked(polygons: list[np.ndarray], problems: Counter[str]) -> list[np.ndarray]:
    if not all(len(p) % 2 == 0 and np.abs(p).max() < MAX_COORDINATE for p in polygons):
        raise ValueError
    if not (usable := [polygon for polygon in polygons if len(polygon) >= 6]):
        raise Unusable(TOO_FEW_POINTS)
    if max(polygon.max() for polygon in usable) <= 1:
        raise Unusable("outlines in shares of the image, and not in pixels")
    if slivers := len(polygons) - len(usable):  # beside a real part, they enclose nothing
        problems[TOO_FEW_POINTS] += slivers
    return usable


def _is_rle(segmentation: Any) -> bool:
    return isinstance(segmentation, dict) and "counts" in segmentation


def _run_lengths(rle: dict[str, Any], image: AnnotatedImage) -> str:
    """Compressed, or '' for an empty mask."""
    if not (counts := rle["counts"]):
        return ""
    height, width = map(int, rle["size"])
    if (image.size or (width, height)) != (width, height):
        raise Unusable("masks of another size than their image")
    # pycocotools trusts the runs to fill the image, and leaves the rest uninitialised.
    runs = decompress(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if runs.min() < 0 or runs.sum() != width * height:
        raise ValueError
    if not runs[1::2].any():
        return ""
    image.size = (width, height)
    if isinstance(counts, str):
        return counts
    return coco_mask.frPyObjects(rle, height, width)["counts"].decode()


def decompress(counts: str) -> np.ndarray:
    """Five bits a character, low bits first; from the fourth on, runs are stored as differences."""
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends) or ends[-1] != len(codes) - 1:
        raise ValueError
    starts = np.concatenate([[0], ends[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((codes & 31) << shifts, starts)
    runs -= (codes[ends] & 16) << (shifts[ends] + 1)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
