"""Boxes that a phrase may mean: detected objects, their groups and parts, and stuff."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from raycap.perception.detector import Detection
from raycap.schema import Pixels
from raycap.workflows.ground.boxes import distinct, part_of, union

MAX_CANDIDATES, MAX_OVERLAP = 100, 0.72
MIN_SCORE, SURE = 0.03, 0.6
MAX_OBJECTS, MAX_PEOPLE, MAX_PAIRED = 30, 6, 4
SEGMENT_SIDE, SEGMENT_SCALES, MIN_SEGMENT = 192, (900, 350, 120), 0.004

# Each as shares of a person's box, or of the image, with how often it is the one that is meant.
PERSON_PARTS = [
    ("top", (0.05, 0.17, 0.9, 0.42), 1.0),
    ("top", (0.0, 0.27, 1.0, 0.7), 0.8),
    ("legs", (0.1, 0.52, 0.8, 0.42), 1.0),
    ("legs", (0.12, 0.48, 0.76, 0.25), 0.7),
    ("head", (0.25, 0.0, 0.5, 0.16), 1.0),
    ("head", (0.2, 0.0, 0.6, 0.33), 0.8),
]
BANDS = [
    ("scene", (0, 0, 1, 1), 1.0),
    ("ground", (0, 0.25, 1, 0.75), 1.0),
    ("ground", (0, 0.55, 1, 0.45), 0.9),
    ("ground", (0, 0.75, 1, 0.25), 0.6),
    ("backdrop", (0, 0, 1, 0.65), 1.0),
    ("backdrop", (0, 0, 1, 0.35), 0.9),
    ("backdrop", (0, 0, 1, 0.18), 0.5),
    ("scene", (0, 0.3, 1, 0.4), 0.3),
    ("scene", (0.25, 0.25, 0.5, 0.55), 0.3),
    ("scene", (0, 0, 0.5, 1), 0.3),
    ("scene", (0.5, 0, 0.5, 1), 0.3),
]


class Hint(NamedTuple):
    """A box, with a guess at what it holds."""

    box: np.ndarray
    label: str
    confidence: float
    is_group: bool = False


def hints_of(pixels: Pixels, detections: Sequence[Detection]) -> list[Hint]:
    """The most confident detection comes first."""
    objects: list[Hint] = []
    for label in dict.fromkeys(found.label for found in detections):
        same = [Hint(np.array(d.box), label, d.score) for d in detections if d.label == label]
        objects += [
            h for h, is_new in zip(same, distinct(_boxes(same), 0.6), strict=True) if is_new
        ]
    objects = sorted(objects, key=lambda hint: -hint.confidence)[:MAX_OBJECTS]
    sure = sorted((h for h in objects if h.confidence > SURE), key=lambda h: -h.box[2:].prod())
    whole = np.array([0, 0, *pixels.shape[1::-1]], float)
    bands = [Hint(part_of(whole, shares), label, weight) for label, shares, weight in BANDS]
    parts = [
        Hint(part_of(person.box, shares), label, person.confidence * weight)
        for person in [hint for hint in sure if hint.label == "person"][:MAX_PEOPLE]
        for label, shares, weight in PERSON_PARTS
    ]
    return [*objects, *bands, *_groups(sure), *parts]


def _groups(sure: Sequence[Hint]) -> Iterator[Hint]:
    """`sure` runs from the largest down."""
    for label in dict.fromkeys(hint.label for hint in sure):
        if len(same := _boxes([hint for hint in sure if hint.label == label])) > 1:
            yield Hint(union(same), label, 1.0, is_group=True)
            for pair in combinations(range(min(len(same), MAX_PAIRED)), 2):
                yield Hint(union(same[list(pair)]), label, 0.9 if pair == (0, 1) else 0.6, True)


def candidates(pixels: Pixels, hints: Sequence[Hint]) -> np.ndarray:
    boxes = np.vstack([_boxes(hints), *_segments(pixels)]).round(1)
    boxes = boxes[(boxes[:, 2:] >= 1).all(1)]
    return boxes[distinct(boxes, MAX_OVERLAP)][:MAX_CANDIDATES]


def _segments(pixels: Pixels) -> Iterator[np.ndarray]:
    """Regions of one colour, the coarsest first."""
    from scipy.ndimage import find_objects
    from skimage.segmentation import felzenszwalb

    size = np.array(pixels.shape[1::-1])
    small_size = np.maximum(2, size * SEGMENT_SIDE // size.max())
    small = cv2.resize(pixels, small_size.tolist(), interpolation=cv2.INTER_AREA)
    least = max(1, int(MIN_SEGMENT * small_size.prod()))
    for scale in SEGMENT_SCALES:
        spans = filter(None, find_objects(felzenszwalb(small, scale, 0.8, least) + 1))
        boxes = np.array([(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in spans])
        yield boxes[np.argsort(-boxes[:, 2:].prod(1), kind="stable")] * np.tile(
            size / small_size, 2
        )


def _boxes(hints: Sequence[Hint]) -> np.ndarray:
    return np.array([hint.box for hint in hints]).reshape(-1, 4)
