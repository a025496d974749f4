"""COCO captions, COCO instances and COCO-Text (v1 and v2).

A faulty annotation costs only itself, and is counted in `problems`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from raycap.datasets.files import parse_json, read_unpacked
from raycap.errors import InputError
from raycap.schema import Instance, TextBox
from raycap.words import words

KINDS = {"text": "COCO-Text", "instances": "COCO instances", "captions": "COCO captions"}
# pycocotools walks each edge of a polygon, so a wild coordinate would take all memory.
MAX_COORDINATE = 100_000


@dataclass(slots=True)
class AnnotatedImage:
    image_id: str
    file_name: str
    size: tuple[int, int] | None
    items: list[Any] = field(default_factory=list)
    """Its usable annotations: TextBoxes, Instances or captions."""
    labels: list[str] = field(default_factory=list)
    """One for each annotation that shows something to be there, usable or not; or its split."""
    upright: bool = False


@dataclass
class AnnotationFile:
    location: str
    images: dict[str, AnnotatedImage] = field(default_factory=dict)
    problems: Counter[str] = field(default_factory=Counter)
    categories: list[str] = field(default_factory=list)
    labelled_by: dict[str, str] | None = None
    """The `model` that made it and the `shape` of its regions, where it says so."""


class _Unusable(Exception):
    """Its text is the name of the count that the annotation goes to."""


def canonical_id(value: Any) -> str:
    """9, 9.0, "9" and "000000000009" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdigit() else text


def read_text(location: str, hint: str = "") -> AnnotationFile:
    document = _load(location, "text", hint)
    # The test images of v1 have no public annotations: their text is unknown, not absent.
    listed = [entry for entry in _entries(document["imgs"]) if entry.get("set") != "test"]
    found = _collect(location, listed, document["anns"], _text_box)
    found.labelled_by = _labeller(document, "boxes")
    return found


def read_instances(location: str, hint: str = "") -> AnnotationFile:
    document = _load(location, "instances", hint)
    names = {
        canonical_id(entry.get("id")): category_name(str(entry.get("name", entry.get("id"))))
        for entry in _entries(document.get("categories"))
    }

    def instance(entry: dict[str, Any], image: AnnotatedImage, problems: Counter[str]) -> Instance:
        if (category := names.get(canonical_id(entry.get("category_id")))) is None:
            raise _Unusable("annotations of an unlisted category")
        image.labels.append(category)
        segmentation = entry.get("segmentation")
        if isinstance(segmentation, dict):
            return Instance(category, [], _run_lengths(segmentation, image))
        return Instance(category, _polygons(segmentation or [], problems))

    found = _collect(location, document["images"], document["annotations"], instance)
    found.categories = sorted(set(names.values()))
    are_boxes = {entry.get("shape") == "box" for entry in _entries(document["annotations"])}
    if len(are_boxes) > 1:
        raise InputError(f"{location}: it mixes detected boxes with masks; study them apart")
    found.labelled_by = _labeller(document, "boxes" if True in are_boxes else "masks")
    return found


def _labeller(document: dict[str, Any], shape: str) -> dict[str, str] | None:
    info = document.get("info")
    model = info.get("model_labelled_by") if isinstance(info, dict) else None
    return {"model": str(model), "shape": shape} if model else None


def captions_of(document: Any, location: str) -> AnnotationFile:
    _require(document, "captions", location)
    annotations = _entries(document["annotations"])
    listed = document.get("images") or [{"id": entry.get("image_id")} for entry in annotations]
    return _collect(location, listed, annotations, _caption)


def category_name(name: str) -> str:
    return " ".join(name.replace("_", " ").lower().split())


def kind_of(document: Any) -> str | None:
    if not isinstance(document, dict):
        return None
    if "imgs" in document and "anns" in document:
        return "text"
    if "annotations" not in document:
        return None
    keys = {key for entry in _entries(document["annotations"])[:1000] for key in entry}
    if "caption" in keys:
        return "captions"
    is_objects = "segmentation" in keys or ("categories" in document and not keys)
    return "instances" if is_objects and "images" in document else None


def _load(location: str, kind: str, hint: str) -> dict[str, Any]:
    data = read_unpacked(location, member_prefix=kind, hint=hint)
    document = parse_json(data, location, object_hook=_compact if kind == "instances" else None)
    _require(document, kind, location)
    return document


def _require(document: Any, kind: str, location: str) -> None:
    if (found := kind_of(document)) != kind:
        other = f"; it is {KINDS[found]}, which goes with --{found}" if found else ""
        needs = " with segmentations" if kind == "instances" and not found else ""
        raise InputError(f"{location}: --{kind} needs a {KINDS[kind]} file{needs}{other}")


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Polygons become arrays as they are parsed, which takes a quarter of the memory."""
    if isinstance(polygons := entry.get("segmentation"), list) and polygons:
        with suppress(TypeError, ValueError):
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            entry["segmentation"] = [np.array(polygon, np.float64).ravel() for polygon in nested]
    return entry


def _entries(section: Any) -> list[dict[str, Any]]:
    values: Iterable[Any] = section.values() if isinstance(section, dict) else section or []
    return [entry for entry in values if isinstance(entry, dict)]


def _collect(
    location: str,
    listed: Any,
    annotations: Any,
    convert: Callable[[dict[str, Any], AnnotatedImage, Counter[str]], Any],
) -> AnnotationFile:
    found = AnnotationFile(location)
    for entry in _entries(listed):
        image_id, name = canonical_id(entry.get("id")), str(entry.get("file_name") or "")
        image = AnnotatedImage(image_id, name.replace("\\", "/"), _size(entry))
        image.upright = entry.get("exif_upright") is True
        if found.images.setdefault(image_id, image).file_name != image.file_name:
            raise InputError(f"{location}: two images have the id {image_id}")
    for entry in _entries(annotations):
        try:
            if (owner := found.images.get(canonical_id(entry.get("image_id")))) is None:
                raise _Unusable("annotations of an unlisted image")
            owner.items.append(convert(entry, owner, found.problems))
        except _Unusable as problem:
            found.problems[str(problem)] += 1
        except (KeyError, TypeError, ValueError, OverflowError):
            found.problems["malformed annotations"] += 1
    return found


def _size(entry: dict[str, Any]) -> tuple[int, int] | None:
    try:
        width, height = int(float(entry["width"])), int(float(entry["height"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def _caption(entry: dict[str, Any], *_: Any) -> str:
    if not (caption := str(entry["caption"] or "").strip()):
        raise _Unusable("empty captions")
    return caption


def _text_box(entry: dict[str, Any], image: AnnotatedImage, _: Counter[str]) -> TextBox:
    image.labels.append("text")
    x, y, width, height = map(float, entry["bbox"])
    if not math.isfinite(x + y + width + height):
        raise ValueError
    if width < 0 or height < 0:
        raise _Unusable("boxes of negative size")
    if width == 0 or height == 0:
        raise _Unusable("boxes with no area")
    text = str(entry.get("utf8_string") or "")
    legible = words(str(entry.get("legibility") or "legible")) == ["legible"]
    return TextBox(x, y, width, height, legible, text)


def _polygons(segmentation: list[Any], problems: Counter[str]) -> list[np.ndarray]:
    if not any(len(polygon) for polygon in segmentation):
        raise _Unusable("empty segmentations")
    usable = [polygon for polygon in segmentation if len(polygon) >= 6]
    too_short = "polygons of fewer than three points"
    if len(usable) < len(segmentation):
        problems[too_short] += len(segmentation) - len(usable) - (not usable)
    if not usable:
        raise _Unusable(too_short)
    if not all(len(p) % 2 == 0 and np.abs(p).max() < MAX_COORDINATE for p in usable):
        raise ValueError
    return usable


def _run_lengths(rle: dict[str, Any], image: AnnotatedImage) -> str:
    height, width = map(int, rle["size"])
    counts = rle["counts"]
    if not counts:
        raise _Unusable("empty segmentations")
    if (image.size or (width, height)) != (width, height):
        raise _Unusable("masks of another size than their image")
    # pycocotools trusts the runs to fill the image, and leaves the rest uninitialised.
    runs = _decompress(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if runs.min() < 0 or runs.sum() != width * height:
        raise ValueError
    if not runs[1::2].any():
        raise _Unusable("empty segmentations")
    image.size = (width, height)
    if isinstance(counts, str):
        return counts
    return coco_mask.frPyObjects(rle, height, width)["counts"].decode()


def _decompress(counts: str) -> np.ndarray:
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
