"""The control for hiding text: the same region, moved to a like place that has no text."""

from collections.abc import Iterator

import cv2
import numpy as np

from raycap.ablation.masks import Region, integral, of_rectangles, sums_in
from raycap.schema import ImageRecord

CANDIDATES = 256
# Edge densities are compared relative to the text's, but to no less than this.
FAINT_EDGES = 0.05
# Listing every free place takes a pass over the image for each box. This many take half a second.
MAX_BOXES_TIMES_PIXELS = 100_000_000
MAX_BOXES_OF_UNKNOWN_IMAGE = 250
# Beyond those, places are drawn at random: first a few, and more only if none is free.
DRAWS = (512, 8192, 65536)


def is_crowded(image: ImageRecord) -> bool:
    """By the annotations alone, since it is part of the row's key."""
    if image.sizes:
        return len(image.boxes) * image.sizes[0][0] * image.sizes[0][1] > MAX_BOXES_TIMES_PIXELS
    width = max((box.x + box.width for box in image.boxes), default=0)
    height = max((box.y + box.height for box in image.boxes), default=0)
    is_large = len(image.boxes) * width * height > MAX_BOXES_TIMES_PIXELS
    return is_large or len(image.boxes) > MAX_BOXES_OF_UNKNOWN_IMAGE


def shift(
    text: Region,
    edges: np.ndarray,
    objects: np.ndarray,
    random: np.random.Generator,
    crowded: bool = False,
) -> Region | None:
    """None if there is no room for it."""
    if text.area > 0.5:
        return None
    edge_sums, object_sums = integral(edges), integral(objects)
    for units in _ways_to_split(text):
        room, moved = _Room(text.mask, random), []
        for unit in sorted(units, key=lambda rectangles: -_area(rectangles)):
            offsets = room.drawn_offsets(unit) if crowded else room.listed_offsets(unit)
            if not len(offsets):
                break
            places = unit + np.tile(np.vstack([[0, 0], offsets]), 2)[:, None]
            edge, share = (sums_in(s, places) / _area(unit) for s in (edge_sums, object_sums))
            distance = abs(edge - edge[0]) / max(edge[0], FAINT_EDGES) + abs(share - share[0])
            moved.append(places[1 + distance[1:].argmin()])
            room.take(moved[-1])
        else:
            return of_rectangles(np.vstack(moved), text.mask.shape)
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


class _Room:
    """Offers moves, as x and y, that keep a unit in the image and off all that is taken."""

    # Summing the image again costs as much as checking a few hundred units against this many.
    MAX_RECENT = 96

    def __init__(self, taken: np.ndarray, random: np.random.Generator) -> None:
        self._taken, self._random = taken.copy(), random
        self._sum_again()

    def _sum_again(self) -> None:
        self._sums, self._recent = integral(self._taken), np.empty((0, 4), int)

    def take(self, rectangles: np.ndarray) -> None:
        for left, top, right, bottom in rectangles:
            self._taken[top:bottom, left:right] = True
        self._recent = np.vstack([self._recent, rectangles])

    def _range(self, unit: np.ndarray) -> tuple[np.ndarray, int, int]:
        origin = unit[:, :2].min(0)
        columns, rows = self._taken.shape[::-1] - (unit[:, 2:].max(0) - origin) + 1
        return origin, columns, rows

    def listed_offsets(self, unit: np.ndarray) -> np.ndarray:
        """A sample of all that there are."""
        if len(self._recent):
            self._sum_again()
        origin, columns, rows = self._range(unit)
        free = np.ones((rows, columns), bool)
        for left, top, right, bottom in unit - np.tile(origin, 2):
            band = self._sums[bottom : bottom + rows] - self._sums[top : top + rows]
            free &= band[:, right : right + columns] == band[:, left : left + columns]
        places = np.flatnonzero(free)
        chosen = self._random.choice(places, min(CANDIDATES, len(places)), replace=False)
        return np.column_stack([chosen % columns, chosen // columns]) - origin

    def drawn_offsets(self, unit: np.ndarray) -> np.ndarray:
        """The free ones among some random moves. It can miss a place that only just fits."""
        if len(self._recent) > self.MAX_RECENT:
            self._sum_again()
        origin, columns, rows = self._range(unit)
        for count in DRAWS:
            places = self._random.integers(0, columns * rows, count)
            offsets = np.column_stack([places % columns, places // columns]) - origin
            for rectangle in unit:
                offsets = self._free(rectangle, offsets)
                if not len(offsets):
                    break
            else:
                break
        return offsets[:CANDIDATES]

    def _free(self, rectangle: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        moved = rectangle + np.hstack([offsets, offsets])
        moved = moved[sums_in(self._sums, moved[:, None]) == 0]
        left, top, right, bottom = moved.T[..., None]
        recent = self._recent.T
        meets = (left < recent[2]) & (right > recent[0]) & (top < recent[3]) & (bottom > recent[1])
        return moved[~meets.any(1), :2] - rectangle[:2]


def _area(rectangles: np.ndarray) -> int:
    return int((rectangles[:, 2:] - rectangles[:, :2]).prod(1).sum())
