"""One image and its annotations, with the masks that several variants share."""

from functools import cached_property

import cv2
import numpy as np

from raycap.ablation import masks
from raycap.ablation.masks import Region
from raycap.ablation.shifted import is_crowded, shift
from raycap.schema import ImageRecord, Pixels
from raycap.seeding import generator


class Skipped(Exception):
    """Its text is the reason in the variant's `skipped` row."""


class Canvas:
    def __init__(self, pixels: Pixels, image: ImageRecord, seed: int) -> None:
        self.pixels, self.image, self.seed = pixels, image, seed
        self.shape = pixels.shape[:2]

    @cached_property
    def text(self) -> Region:
        return masks.of_boxes(self.image.boxes, self.shape)

    @cached_property
    def objects(self) -> np.ndarray:
        return masks.instance_mask(self.image.instances, self.shape)

    @cached_property
    def edges(self) -> np.ndarray:
        return cv2.Canny(cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY), 100, 200) > 0

    @cached_property
    def shifted_text(self) -> Region | None:
        random = generator(self.seed, "shifted", self.image.image_id)
        return shift(self.text, self.edges, self.objects, random, is_crowded(self.image))

    @property
    def outside_boxes(self) -> int:
        """Boxes found to be outside only now, because the image had no annotated size."""
        return len(self.image.boxes) - len(self.text.rectangles)
