"""An original beside its variant: the words that changed, and the two pictures."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import cv2
import numpy as np
from rapidfuzz.distance import LCSseq

from raycap import plugins
from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.masks import Region
from raycap.ablation.names import Ablation
from raycap.ablation.scene import Scene
from raycap.datasets.image_files import pixels_of, read_image
from raycap.errors import InputError
from raycap.report.pictures import SIDE, thumbnail
from raycap.runs.record import Record
from raycap.schema import ImageRecord, Pixels
from raycap.words import STOP_WORDS, normalized, word_spans

MAX_CAPTION = 600

OUTLINE = (255, 214, 10)

Marked = list[tuple[str, bool]]
"""Pieces of a caption, and whether each changed."""


def mark_changes(
    original: str, ablated: str, longest: int | None = MAX_CAPTION
) -> tuple[Marked, Marked]:
    """Past `longest` characters, what did not change is shortened first, and visibly."""
    sides = _pieces(original), _pieces(ablated)
    keys = [[piece.strip().lower() for piece in pieces] for pieces in sides]
    one, other = map(_runs, sides, _kept(*keys))
    return _shortened(one, longest), _shortened(other, longest)


def _runs(pieces: list[str], kept: set[int]) -> Marked:
    runs = groupby(enumerate(pieces), lambda at: at[0] not in kept)
    return [("".join(piece for _, piece in run), is_changed) for is_changed, run in runs]


def _matches(one: Sequence[str], other: Sequence[str]) -> list[tuple[int, int]]:
    blocks = LCSseq.editops(one, other).as_matching_blocks()
    return [(block.a + n, block.b + n) for block in blocks for n in range(block.size)]


def _kept(one: list[str], other: list[str]) -> tuple[set[int], set[int]]:
    """The places that did not change. Content words are matched first, and then those between."""
    here, there = (
        [n for n, key in enumerate(keys) if key[:1].isalnum() and key not in STOP_WORDS]
        for keys in (one, other)
    )
    anchors = _matches([one[n] for n in here], [other[n] for n in there])
    pairs = [(here[a], there[b]) for a, b in anchors]
    for (a, b), (a_end, b_end) in pairwise([(-1, -1), *pairs, (len(one), len(other))]):
        between = _matches(one[a + 1 : a_end], other[b + 1 : b_end])
        pairs.extend((a + 1 + x, b + 1 + y) for x, y in between)
    kept = {a for a, _ in pairs}, {b for _, b in pairs}
    if sorted(one) != sorted(other):  # or else the order is all that there is to show
        waiting = {other[n]: n for n in there if n not in kept[1]}
        for n in here:
            if n not in kept[0] and one[n] in waiting:  # it has only moved
                kept[0].add(n)
                kept[1].add(waiting.pop(one[n]))
    return kept


def _shortened(marked: Marked, longest: int | None) -> Marked:
    if not longest or sum(len(text) for text, _ in marked) <= longest:
        return marked
    shown: Marked = []
    room = longest
    for place, (text, is_changed) in enumerate(marked):
        if room <= 0:
            left = sum(changed for _, changed in marked[place:])
            return [*shown, (f"[… {left:,} more changes]" if left else "[…]", False)]
        if len(text) > 2 * (end := longest // (4 if is_changed else 10)) + 5:
            text = f"{text[:end]} […] {text[-end:]}"
        shown.append((text, is_changed))
        room -= len(text)
    return shown


def _pieces(caption: str) -> list[str]:
    """Each word and each other sign, with the space after it."""
    caption = normalized(caption)
    starts = {place for place, letter in enumerate(caption) if not letter.isspace()}
    for start, end in word_spans(caption):
        starts.difference_update(range(start + 1, end))
    return [caption[start:end] for start, end in pairwise(sorted({0, *starts, len(caption)}))]


def pictures_of(scene: Scene, name: str, record: Record, longest: int = SIDE) -> tuple[Pixels, ...]:
    """The variant is made again, which takes the very plug-ins that the run had."""
    ablation, recorded = Ablation.split(name), record.get("plugins", {})
    for part in (f"region {ablation.region}", f"fill {ablation.fill}"):
        if plugins.in_use().get(part) != recorded.get(part):
            raise Skipped(f"the {part} is not the one that the run had")
    variant, region = scene.variant(parse_ablation(name))
    return outlined(scene.pixels, region, longest), outlined(variant, region, longest)


def outlined(pixels: Pixels, region: Region, longest: int) -> Pixels:
    """The line goes around the smaller side, so it covers neither small text nor a kept object."""
    smaller = region.mask if region.area < 0.5 else ~region.mask
    mask = thumbnail(smaller.astype(np.float32), longest) > 0
    grown = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    small = thumbnail(pixels, longest)
    small[grown & ~mask] = OUTLINE
    return small


def outline_text(name: str, area: float | None) -> str:
    """What the line of `outlined` goes around."""
    if not area or area >= 1:
        return ""
    if Ablation.split(name).writes:
        return "Outlined: where the word is written."
    return f"Outlined: what was {'hidden' if area < 0.5 else 'kept'}."


def load_scene(spec: Mapping[str, Any], image: ImageRecord) -> Scene:
    """`spec` is that of a run's record."""
    data = read_image(spec["images"], image)
    if image.file_size not in (0, len(data)):
        raise InputError(f"{spec['images']}: {image.file_name} has changed since it was captioned")
    return Scene(pixels_of(data, image), image, spec["seed"])
