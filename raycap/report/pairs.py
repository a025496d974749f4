"""An original beside its variant: the words that changed, and the two pictures."""

import difflib
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from raycap import plugins
from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.names import Ablation
from raycap.ablation.scene import Scene
from raycap.datasets.image_files import pixels_of, read_image
from raycap.errors import InputError
from raycap.report.pictures import thumbnail
from raycap.runs.record import Record
from raycap.schema import ImageRecord, Pixels
from raycap.words import normalized, word_spans

MAX_CAPTION = 600

OUTLINE = (255, 214, 10)

Marked = list[tuple[str, bool]]
"""Pieces of a caption, and whether each changed."""


def mark_changes(
    original: str, ablated: str, longest: int | None = MAX_CAPTION
) -> tuple[Marked, Marked]:
    one, other = _pieces(original[:longest]), _pieces(ablated[:longest])
    keys = [[piece.strip().lower() for piece in pieces] for pieces in (one, other)]
    spans = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes()
    before = [("".join(one[a:b]), kind != "equal") for kind, a, b, _, _ in spans if a < b]
    return before, [("".join(other[a:b]), kind != "equal") for kind, _, _, a, b in spans if a < b]


def _pieces(caption: str) -> list[str]:
    """Each word and each other sign, with the space after it."""
    caption = normalized(caption)
    starts = {place for place, letter in enumerate(caption) if not letter.isspace()}
    for start, end in word_spans(caption):
        starts.difference_update(range(start + 1, end))
    return [caption[start:end] for start, end in pairwise(sorted({0, *starts, len(caption)}))]


def pictures_of(scene: Scene, name: str, record: Record) -> tuple[Pixels, ...]:
    """The variant is made again, which takes the very plug-ins that the run had."""
    ablation, recorded = Ablation.split(name), record.get("plugins", {})
    for part in (f"region {ablation.region}", f"fill {ablation.fill}"):
        if plugins.in_use().get(part) != recorded.get(part):
            raise Skipped(f"the {part} is not the one that the run had")
    variant, region = scene.variant(parse_ablation(name))
    # The line goes around the smaller side, so that it covers neither small text nor a kept object.
    smaller = region.mask if region.area < 0.5 else ~region.mask
    mask = thumbnail(smaller.astype(np.float32)) > 0
    grown = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)

    def outlined(pixels: Pixels) -> Pixels:
        small = thumbnail(pixels)
        small[grown & ~mask] = OUTLINE
        return small

    return outlined(scene.pixels), outlined(variant)


def load_scene(spec: Mapping[str, Any], image: ImageRecord) -> Scene:
    """`spec` is that of a run's record."""
    data = read_image(spec["images"], image)
    if image.file_size not in (0, len(data)):
        raise InputError(f"{spec['images']}: {image.file_name} has changed since it was captioned")
    return Scene(pixels_of(data, image), image, spec["seed"])
