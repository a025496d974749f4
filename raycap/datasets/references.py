"""Reference captions by image: COCO, Karpathy's splits, Flickr's token files, or any table."""

from collections.abc import Iterable, Sequence
from typing import Any

from raycap.datasets import coco
from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.caption_cells import (
    CAPTION_COLUMNS,
    NotCaptions,
    captions_by_row,
    captions_in,
)
from raycap.datasets.caption_layouts import is_by_image, layout_of, read_tokens
from raycap.datasets.files import parse_json, read_unpacked
from raycap.datasets.tables import parse_table, text_column
from raycap.errors import InputError

NAME_COLUMNS = ("file_name", "filename", "image_name", "image_path", "image", "file", "path")
ID_COLUMNS = ("image_id", "cocoid", "id")


def read_references(location: str, hint: str = "") -> AnnotationFile:
    data = read_unpacked(location, member_prefix="captions", hint=hint)
    layout = layout_of(data, location)
    if layout == "document":
        return references_in(parse_document(data, location), location)
    if layout == "tokens":
        labels, captions = (column.to_pylist() for column in read_tokens(data, location))
        lines = zip(labels, captions, strict=True)
        return gather(location, (("", name, [text.strip()], "") for name, text in lines))
    required = [NAME_COLUMNS + ID_COLUMNS, CAPTION_COLUMNS]
    table = parse_table(data, location, required, ["split"], numbered=CAPTION_COLUMNS)
    names = image_names(table)
    # Beside a file name, a bare `id` is as likely to number the captions.
    ids = text_column(table, *(ID_COLUMNS[:-1] if any(names) else ID_COLUMNS))
    said = captions_by_row(table, location)
    return gather(location, zip(ids, names, said, text_column(table, "split"), strict=True))


def image_names(table: Any) -> list[str]:
    """Hugging Face's `image` column holds each image's bytes beside its path."""
    if "image" in table:
        paths = [cell.get("path") if isinstance(cell, dict) else cell for cell in table["image"]]
        table = table.assign(image=[None if isinstance(path, bytes) else path for path in paths])
    return text_column(table, *NAME_COLUMNS)


def parse_document(data: bytes, location: str) -> Any:
    # An object by image may name an image twice, and JSON's own rule would drop the first.
    return parse_json(data, location, object_pairs_hook=_pooled if is_by_image(data) else None)


def _pooled(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for key, value in pairs:
        found.setdefault(key, []).append(value)
    return found


def references_in(document: Any, location: str) -> AnnotationFile:
    if "annotations" in document or "anns" in document:
        return coco.captions_of(document, location)
    try:
        if "images" not in document:
            rows = [(key, "", captions_in(its), "") for key, its in document.items()]
        else:
            rows = [
                (
                    str(image.get("cocoid", "")),
                    str(image["filename"]),
                    captions_in(image["sentences"]),
                    str(image.get("split", "")),
                )
                for image in document["images"]
            ]
    except NotCaptions as error:
        raise InputError(f"{location}: in place of a caption it holds {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{location}: neither COCO captions nor a Karpathy split") from None
    return gather(location, rows)


def gather(location: str, rows: Iterable[tuple[str, str, Sequence[str], str]]) -> AnnotationFile:
    """Each row is an id, a file name, its captions and a split, any of which may be empty."""
    found = AnnotationFile(location)
    for image_id, name, captions, split in rows:
        if not (image_id or name):
            found.problems["captions with no image"] += 1
            continue
        image = found.image(image_id, name)
        image.labels = [split.lower()] if split else image.labels
        image.items += filter(None, captions)
        if not (captions and all(captions)):
            found.problems["empty captions"] += 1
    if not found.images:
        raise InputError(f"{location}: it holds no caption with an image's name or id")
    return found
