"""One image and its annotations, from which any variant can be made."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from raycap.ablation import regions
from raycap.ablation.fills import apply_fill, scale_of
from raycap.ablation.names import NEED_OBJECTS, NOISE, TEXT_REGIONS, WORDS_IN_PROMPT, Ablation
from raycap.ablation.prompt import shown_words
from raycap.ablation.regions import Region
from raycap.ablation.shifted import is_crowded, shift
from raycap.schema import ImageRecord, Instance, Pixels
from raycap.seeding import generator


class Skipped(Exception):
    """Its text is the reason in the variant's `skipped` row."""


def applies(ablation: Ablation, image: ImageRecord) -> bool:
    if ablation.region in TEXT_REGIONS:
        return bool(image.boxes) or image.has_faulty_text
    if ablation == WORDS_IN_PROMPT:
        return bool(shown_words(image))
    if ablation.region in NEED_OBJECTS:
        return bool(_instances(ablation, image))
    return True


def depends_on(ablation: Ablation, image: ImageRecord, seed: int) -> Any:
    """All that decides the variant's region, beside the image's pixels."""
    boxes = [box[:4] for box in image.boxes]
    if ablation.is_on_text and image.has_faulty_text:
        return "faulty"
    if ablation.region == "text":
        return boxes
    if ablation == WORDS_IN_PROMPT:
        return shown_words(image)
    if ablation.region == "all" or ablation == NOISE:
        return None
    if ablation.region != "shifted":
        return [(found.polygons, found.rle) for found in _instances(ablation, image)]
    masks = [(found.polygons, found.rle) for found in image.instances if not found.is_faulty]
    placing = boxes, masks, seed, image.image_id
    return (*placing, "sampled") if is_crowded(image) else placing


def from_box(ablation: Ablation, image: ImageRecord) -> bool | None:
    """Whether a box stands in for an object's mask. None for a region that takes no objects."""
    if ablation.region not in NEED_OBJECTS:
        return None
    return any(found.is_box for found in _instances(ablation, image))


def _instances(ablation: Ablation, image: ImageRecord) -> list[Instance]:
    return [found for found in image.instances if ablation.category in ("", found.category)]


class Scene:
    def __init__(self, pixels: Pixels, image: ImageRecord, seed: int) -> None:
        self.pixels, self._image, self._seed = pixels, image, seed
        self._shape = pixels.shape[:2]

    def variant(self, ablation: Ablation) -> tuple[Pixels, Region]:
        if ablation == WORDS_IN_PROMPT:
            return self.pixels, Region(np.zeros(self._shape, bool))
        region = self._region(ablation)
        if not region.mask.any():
            raise Skipped("the region is empty")
        if ablation.fill == "inpaint" and region.mask.all():
            raise Skipped("the region leaves no pixel to paint from")
        return apply_fill(self.pixels, region, ablation), region

    @property
    def outside_boxes(self) -> int:
        """Boxes found to be outside only now, because the image had no annotated size."""
        return len(self._image.boxes) - len(self._text.rectangles)

    def _region(self, ablation: Ablation) -> Region:
        if ablation == NOISE:
            return regions.centre_spot(self._shape, scale_of(self.pixels))
        if ablation.region == "all":
            return Region(np.ones(self._shape, bool))
        if ablation.region in TEXT_REGIONS:
            if self._image.has_faulty_text:
                raise Skipped("one of its text boxes is malformed")
            if ablation.region == "text" or not len(self._text.rectangles):
                return self._text
            if self._shifted is None:
                raise Skipped("no room to move the text region")
            return self._shifted
        instances = _instances(ablation, self._image)
        if any(found.is_faulty for found in instances):
            raise Skipped("one of its outlines is malformed")
        mask = regions.instance_mask(instances, self._shape) if ablation.category else self._objects
        if not mask.any():
            raise Skipped("its masks cover no pixel")
        return Region(mask if ablation.region == "object" else ~mask)

    @cached_property
    def _text(self) -> Region:
        return regions.of_boxes(self._image.boxes, self._shape)

    @cached_property
    def _objects(self) -> np.ndarray:
        return regions.instance_mask(self._image.instances, self._shape)

    @cached_property
    def _shifted(self) -> Region | None:
        random = generator(self._seed, "shifted", self._image.image_id)
        return shift(self._text, self.pixels, self._objects, random, is_crowded(self._image))
