"""COCO captions, COCO instances and COCO-Text (v1 and v2).

A faulty annotation is counted in `problems`, and costs only the rows that need it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from raycap.datasets.annotations import AnnotatedImage, AnnotationFile, canonical_id
from raycap.datasets.caption_cells import NotCaptions, captions_in
from raycap.datasets.files import parse_json, read_unpacked
from raycap.datasets.outlines import Unusable, as_polygons, box_of, instance_of
from raycap.errors import InputError
from raycap.schema import Instance, TextBox
from raycap.words import words

KINDS = {"text": "COCO-Text", "instances": "COCO instances", "captions": "COCO captions"}
MALFORMED = (LookupError, TypeError, ValueError, OverflowError)


def text_of(document: Any, location: str) -> AnnotationFile:
    _require(document, "text", location)
    # The test images of v1 have no public annotations: their text is unknown, not absent.
    listed = [entry for entry in _entries(document["imgs"]) if entry.get("set") != "test"]
    found = _collect(location, listed, document["anns"], _add_text_box)
    found.labelled_by = _labeller(document, "boxes")
    return found


def instances_of(document: Any, location: str) -> AnnotationFile:
    _require(document, "instances", location)
    names = {
        canonical_id(entry.get("id")): category_name(str(entry.get("name", entry.get("id"))))
        for entry in _entries(document.get("categories"))
    }

    def add(entry: dict[str, Any], image: AnnotatedImage, problems: Counter[str]) -> None:
        category = names.get(canonical_id(entry.get("category_id")), "")
        image.items.append(Instance(category, []))  # faulty, until its outline has been read
        if not category:
            raise Unusable("annotations of an unlisted category")
        image.labels.append(category)
        image.items[-1] = instance_of(entry, category, image, problems)

    found = _collect(location, document["images"], document["annotations"], add)
    found.categories = sorted(set(names.values()))
    shape = shape_of(i for image in found.images.values() for i in image.items)
    if shape == "mixed" and any(e.get("shape") == "box" for e in _entries(document["annotations"])):
        raise InputError(f"{location}: it mixes detected boxes with masks; study them apart")
    found.labelled_by = _labeller(document, shape)
    return found


def shape_of(instances: Iterable[Instance]) -> str:
    """`masks`, `boxes` or `mixed`."""
    are_boxes = {found.is_box for found in instances if not found.is_faulty}
    return "mixed" if len(are_boxes) == 2 else "boxes" if True in are_boxes else "masks"


def _labeller(document: dict[str, Any], shape: str) -> dict[str, str] | None:
    info = document.get("info")
    model = info.get("model_labelled_by") if isinstance(info, dict) else None
    return {"model": str(model), "shape": shape} if model else None


def captions_of(document: Any, location: str) -> AnnotationFile:
    _require(document, "captions", location)
    annotations = _entries(document["annotations"])
    listed = document.get("images") or [{"id": entry.get("image_id")} for entry in annotations]
    return _collect(location, listed, annotations, _add_captions)


def bare_captions(document: Any, location: str) -> list[str]:
    """Whether or not their images are listed."""
    try:
        return captions_in([entry.get("caption") for entry in _entries(document["annotations"])])
    except NotCaptions as error:
        raise InputError(f"{location}: in place of a caption it holds {error}") from None


def category_name(name: str) -> str:
    return " ".join(name.replace("_", " ").lower().split())


def kind_of(document: Any) -> str | None:
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("anns"), dict | list) and "imgs" in document:
        return "text"
    if "annotations" not in document:
        return None
    keys = {key for entry in _entries(document["annotations"])[:1000] for key in entry}
    if "caption" in keys:
        return "captions"
    is_empty = document["annotations"] == [] and "categories" in document
    is_objects = is_empty or not keys.isdisjoint(("segmentation", "bbox"))
    return "instances" if is_objects and "images" in document else None


def load(location: str, kind: str, hint: str) -> Any:
    data = read_unpacked(location, member_prefix=kind, hint=hint)
    return parse_json(data, location, object_hook=_compact if kind == "instances" else None)


def _require(document: Any, kind: str, location: str) -> None:
    if (found := kind_of(document)) != kind:
        other = f"; it is {KINDS[found]}, which goes with --{found}" if found else ""
        needs = " with outlines or boxes" if kind == "instances" and not found else ""
        raise InputError(f"{location}: --{kind} needs a {KINDS[kind]} file{needs}{other}")


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Polygons become arrays as they are parsed, which takes a quarter of the memory."""
    if isinstance(outline := entry.get("segmentation"), list):
        with suppress(*MALFORMED):
            entry["segmentation"] = as_polygons(outline)
    return entry


def _entries(section: Any) -> list[dict[str, Any]]:
    values = list(section.values()) if isinstance(section, dict) else section
    return [e for e in values if isinstance(e, dict)] if isinstance(values, list) else []


def _collect(
    location: str,
    listed: Any,
    annotations: Any,
    add: Callable[[dict[str, Any], AnnotatedImage, Counter[str]], None],
) -> AnnotationFile:
    found = AnnotationFile(location)
    for entry in _entries(listed):
        image_id, name = canonical_id(entry.get("id")), str(entry.get("file_name") or "")
        image = AnnotatedImage(image_id, name, _size(entry))
        image.upright = entry.get("exif_upright") is True
        if found.images.setdefault(image_id, image).file_name != image.file_name:
            raise InputError(f"{location}: two images have the id {image_id}")
    for entry in _entries(annotations):
        try:
            if (owner := found.images.get(canonical_id(entry.get("image_id")))) is None:
                raise Unusable("annotations of an unlisted image")
            add(entry, owner, found.problems)
        except Unusable as problem:
            found.problems[str(problem)] += 1
        except MALFORMED:
            found.problems["malformed annotations"] += 1
    return found


def _size(entry: dict[str, Any]) -> tuple[int, int] | None:
    try:
        width, height = int(float(entry["width"])), int(float(entry["height"]))
    except MALFORMED:
        return None
    return (width, height) if width > 0 and height > 0 else None


def _add_captions(entry: dict[str, Any], image: AnnotatedImage, _: Counter[str]) -> None:
    if not (captions := list(filter(None, captions_in(entry["caption"])))):
        raise Unusable("empty captions")
    image.items += captions


def _add_text_box(entry: dict[str, Any], image: AnnotatedImage, _: Counter[str]) -> None:
    image.labels.append("text")
    try:
        box = box_of(entry)
    except MALFORMED:
        image.has_faulty_text = True
        raise
    text = str(entry.get("utf8_string") or "")
    legible = words(str(entry.get("legibility") or "legible")) == ["legible"]
    image.items.append(TextBox(*box, legible, text))
