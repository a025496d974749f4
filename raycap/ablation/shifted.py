"""The control for hiding text: the same region, moved to a like place that has no text."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from raycap.ablation.regions import Region, of_rectangles
from raycap.schema import Pixels

CANDIDATES = 256
# Edge densities are compared relative to the text's, but to no less than this.
FAINT_EDGES = 0.05


def shift(
    text: Region, pixels: Pixels, objects: np.ndarray, random: np.random.Generator
) -> Region | None:
    """None if there is no room for it."""
    edges = cv2.Canny(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 100, 200) > 0
    edge_sums, object_sums = _integral(edges), _integral(objects)
    for units in _ways_to_split(text):
        taken, moved = text.mask.copy(), []
        for unit in sorted(units, key=lambda rectangles: -_area(rectangles)):
            offsets = _free_offsets(unit, taken, random)
            if not len(offsets):
                break
            places = unit + np.tile(np.vstack([[0, 0], offsets]), 2)[:, None]
            edge, share = (_sums(s, places) / _area(unit) for s in (edge_sums, object_sums))
            distance = abs(edge - edge[0]) / max(edge[0], FAINT_EDGES) + abs(share - share[0])
            moved.append(places[1 + distance[1:].argmin()])
            taken |= of_rectangles(moved[-1], taken.shape).mask
        else:
            return of_rectangles(np.vstack(moved), taken.shape)
    return None


def _ways_to_split(text: Region) -> Iterator[list[np.ndarray]]:
    """All boxes as one, then touching boxes together (which keeps the area), then each alone."""
    rectangles = text.rectangles
    yield [rectangles]
    labels = cv2.connectedComponents(text.mask.view(np.uint8), connectivity=4)[1]
    cluster = labels[rectangles[:, 1], rectangles[:, 0]]
    clusters = [rectangles[cluster == label] for label in np.unique(cluster)]
    if len(clusters) > 1:
        yield clusters
    if len(clusters) < len(rectangles):
        yield list(rectangles[:, None])


def _free_offsets(unit: np.ndarray, taken: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A sample, as x and y, of all moves that keep the unit in the image and off `taken`."""
    origin = unit[:, :2].min(0)
    columns, rows = taken.shape[::-1] - (unit[:, 2:].max(0) - origin) + 1
    sums = _integral(taken)
    free = np.ones((rows, columns), bool)
    for left, top, right, bottom in unit - np.tile(origin, 2):
        band = sums[bottom : bottom + rows] - sums[top : top + rows]
        free &= band[:, right : right + columns] == band[:, left : left + columns]
    places = np.flatnonzero(free)
    chosen = random.choice(places, min(CANDIDATES, len(places)), replace=False)
    return np.column_stack([chosen % columns, chosen // columns]) - origin


def _integral(mask: np.ndarray) -> np.ndarray:
    return cv2.integral(mask.view(np.uint8))


def _sums(integral: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[places, boxes, 4] -> [places]"""
    left, top, right, bottom = np.moveaxis(places, -1, 0)
    lower = integral[bottom, right] - integral[bottom, left]
    return (lower - integral[top, right] + integral[top, left]).sum(-1)


def _area(rectangles: np.ndarray) -> int:
    return int((rectangles[:, 2:] - rectangles[:, :2]).prod(1).sum())
