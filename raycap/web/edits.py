"""What the explorer does to a photo: hides boxes, or writes a word."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import AfterValidator, BaseModel, Field

from raycap.ablation import writing
from raycap.ablation.canvas import Canvas, Skipped
from raycap.ablation.fills import FILLS, apply_fill, general_fills
from raycap.ablation.masks import Region, of_boxes
from raycap.ablation.names import LABEL, SCRAMBLED, WORD, Ablation
from raycap.errors import InputError
from raycap.report.pictures import thumbnail
from raycap.schema import ImageRecord, Pixels, TextBox

# A blur as wide as an object keeps no detail, so it is taken on a copy of this size.
BLURRED_SIDE = 640

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


def _known_fill(name: str) -> str:
    if name not in general_fills():
        raise ValueError(f"a fill is one of {', '.join(general_fills())}")
    return name


class Hiding(BaseModel):
    boxes: list[Box] = Field(
        min_length=1, max_length=500, description="Each is x, y, width and height, in pixels."
    )
    fill: Annotated[str, AfterValidator(_known_fill)] = Field(
        "blackout", description="See /api/fills."
    )
    keep: bool = Field(False, description="Hide everything but the boxes.")


class Writing(BaseModel):
    word: str = Field(max_length=200, description="Written in black capitals, on white.")
    box: Box | None = Field(None, description="Where, as x, y, width and height. Default: a label.")


def _region(boxes: list[Box], shape: tuple[int, ...], scale: float = 1) -> Region:
    scaled = (np.multiply(box, scale).tolist() for box in boxes)
    return of_boxes([TextBox(*box) for box in scaled], (shape[0], shape[1]))


def hidden(pixels: Pixels, hiding: Hiding) -> tuple[Pixels, Region]:
    region, fill = _region(hiding.boxes, pixels.shape), FILLS[hiding.fill]
    if hiding.keep:
        region = Region(~region.mask)
    if not region.mask.any() or (fill.needs_surroundings and region.mask.all()):
        raise InputError("That hides nothing, or leaves nothing to paint from.")
    if not fill.takes_size:
        return apply_fill(pixels, region, Ablation("object", hiding.fill)), region
    # As in a study's `auto`, a blur follows the height of its box.
    small = thumbnail(pixels, BLURRED_SIDE)
    boxes = _region(hiding.boxes, small.shape, len(small) / len(pixels)).rectangles
    height = len(small) // 4 if hiding.keep else int((boxes[:, 3] - boxes[:, 1]).max(initial=0))
    whole = Region(np.ones(small.shape[:2], bool))
    blurred = apply_fill(small, whole, Ablation("all", hiding.fill, size=str(max(7, height) | 1)))
    painted = cv2.resize(blurred, pixels.shape[1::-1])
    return cv2.copyTo(painted, region.mask.view(np.uint8), pixels.copy()), region


def written(pixels: Pixels, asked: Writing) -> tuple[list[Pixels], Region]:
    """The photo with the word, and with its letters scrambled."""
    writing.check_word(word := asked.word.strip().upper())
    try:
        if asked.box is None:
            region = writing.plate_for(word, Canvas(pixels, ImageRecord("", ""), 0))
        elif not (region := _region([asked.box], pixels.shape)).mask.any():
            raise Skipped("the box lies outside the photo")
        fills = (Ablation(LABEL, fill, size=word) for fill in (WORD, SCRAMBLED))
        return [apply_fill(pixels, region, fill) for fill in fills], region
    except Skipped as reason:
        raise InputError(f"Nothing is written: {reason}.") from None
