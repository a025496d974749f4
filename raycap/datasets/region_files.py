"""Regions from any format, gathered as objects or as text, and turned from shares into pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.coco import MALFORMED, category_name
from raycap.datasets.images import Size
from raycap.datasets.outlines import MAX_COORDINATE, TOO_FEW_POINTS, Unusable, box_of, corners_of
from raycap.schema import Instance, TextBox

UNNAMED = "object"


class Regions:
    def __init__(self, option: str, location: str) -> None:
        self._is_text, self.file = option == "text", AnnotationFile(location)
        self._categories: set[str] = set()

    def finished(self, categories: Sequence[str] = ()) -> AnnotationFile:
        self.file.categories = sorted({*self._categories, *map(category_name, categories)})
        return self.file

    def add_box(
        self,
        image: AnnotatedImage,
        name: str,
        box: Sequence[float],
        text: str = "",
        legible: bool = True,
    ) -> None:
        """x, y, width and height."""
        try:
            checked = {"bbox": list(box_of({"bbox": list(box)}))}
            if max(map(abs, checked["bbox"])) >= MAX_COORDINATE:
                raise ValueError
        except (Unusable, *MALFORMED) as problem:
            return self.add_faulty(image, name, problem)
        if self._is_text:
            return self._add(image, name, TextBox(*box_of(checked), legible, text))
        return self._add(
            image, name, Instance(category_name(name), [corners_of(checked)], is_box=True)
        )

    def add_polygon(self, image: AnnotatedImage, name: str, points: np.ndarray) -> None:
        """[points, 2]"""
        if len(points) < 3:
            self.add_faulty(image, name, Unusable(TOO_FEW_POINTS))
        elif self._is_text:
            self.add_box(image, name, [*points.min(0), *np.ptp(points, axis=0)])
        else:
            self._add(image, name, Instance(category_name(name), [points.ravel()]))

    def add_mask(self, image: AnnotatedImage, name: str, mask: np.ndarray) -> None:
        """As text, each of its patches is a box."""
        if self._is_text:
            for box in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, :4]:
                self.add_box(image, name, box.tolist())
        else:
            counts = coco_mask.encode(np.asfortranarray(mask.view(np.uint8)))["counts"].decode()
            self._add(image, name, Instance(category_name(name), [], counts))

    def add_faulty(self, image: AnnotatedImage, name: str, problem: Exception) -> None:
        """It costs the rows that need it. A text box with no area hides nothing, so costs none."""
        is_empty = isinstance(problem, Unusable)
        self.file.problems[str(problem) if is_empty else "malformed annotations"] += 1
        if not self._is_text:
            return self._add(image, name, Instance(category_name(name), []))
        image.has_faulty_text |= not is_empty
        return image.labels.append("text")

    def _add(self, image: AnnotatedImage, name: str, region: TextBox | Instance) -> None:
        image.items.append(region)
        image.labels.append("text" if self._is_text else category_name(name))
        self._categories.add(image.labels[-1])


def _in_pixels(shares: np.ndarray, size: Size, digits: int) -> np.ndarray:
    """Flat x, y. What the lost decimals allow to be a whole pixel is taken as one."""
    pixels, reach = shares.reshape(-1, 2) * size, np.multiply(size, 10.0**-digits)
    return np.where(abs(pixels - pixels.round()) <= reach, pixels.round(), pixels.round(2)).ravel()


def scaled(region: TextBox | Instance, size: Size, digits: int) -> TextBox | Instance:
    if isinstance(region, Instance):
        return region._replace(
            polygons=[_in_pixels(part, size, digits) for part in region.polygons]
        )
    corners = np.array([region.x, region.y, region.x + region.width, region.y + region.height])
    left, top, right, bottom = _in_pixels(corners, size, digits).tolist()
    return region._replace(x=left, y=top, width=right - left, height=bottom - top)
