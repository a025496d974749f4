"""Reference captions by image: COCO, Karpathy's splits, Flickr's token files, or any table."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from raycap.datasets import coco
from raycap.datasets.coco import AnnotatedImage, AnnotationFile, canonical_id
from raycap.datasets.files import decode, parse_json, read_unpacked
from raycap.datasets.matching import IMAGE_SUFFIXES
from raycap.datasets.tables import MAX_TITLE_ROWS, column_name, is_json, parse_table, text_column
from raycap.errors import InputError

CAPTION_COLUMNS = (
    *("caption", "captions", "text", "sentence", "sentences", "comment", "raw"),
    *("original_text", "original"),
)
NAME_COLUMNS = ("file_name", "filename", "image_name", "image_path", "image", "file", "path")
ID_COLUMNS = ("image_id", "cocoid", "id")
# Flickr8k's and Flickr30k's token files: `1000268201_693b08cb0e.jpg#0<tab>A child ...`, also as a
# spreadsheet saves them. The groups are the name, and the caption if quoted or if bare.
FLICKR_LINE = re.compile(
    r'(?m)^"?([^\s,;"]+|[^\t\n,;"]+\.\w{3,4})#\d+"?[\t,; ]+(?:"([^\t\n]*)"|([^\t\n]*))(?:\t.*)?$'
)
HEAD_BYTES = 1 << 14
_SECTIONS = re.compile(rb'"(?:annotations|anns)"\s*:|"images"\s*:\s*\[\s*\{')
_BY_IMAGE = re.compile(r'\s*\{\s*"(\d+|[^"]+\.\w{3,4})"\s*:\s*\[?\s*"')


def read_references(location: str, hint: str = "") -> AnnotationFile:
    data = read_unpacked(location, member_prefix="captions", hint=hint)
    head = data[:HEAD_BYTES].decode("utf-8-sig", "ignore")
    if is_document(data, head):
        return references_in(parse_json(data, location), location)
    # A table of more than a label and a caption may well begin its rows with such a label.
    is_table = data.startswith(b"PAR1") or is_json(head) or len(header_in(head)) > 2
    if not is_table and FLICKR_LINE.search(head):
        lines = FLICKR_LINE.findall(decode(data, location).replace("\r", "\n"))
        said = (("", n.strip(), quoted.replace('""', '"') or bare, "") for n, quoted, bare in lines)
        return _gather(location, said)
    table = parse_table(data, location, [NAME_COLUMNS + ID_COLUMNS, CAPTION_COLUMNS], ["split"])
    table = table.explode(next(name for name in CAPTION_COLUMNS if name in table))

    def column(names: tuple[str, ...]) -> list[str]:
        present = [name for name in names if name in table]
        return text_column(table, present[0]) if present else [""] * len(table)

    names = column(NAME_COLUMNS)
    # Beside a file name, a bare `id` is as likely to number the captions.
    ids = column(ID_COLUMNS[:-1] if any(names) else ID_COLUMNS)
    rows = zip(ids, names, column(CAPTION_COLUMNS), column(("split",)), strict=True)
    return _gather(location, rows)


def header_in(head: str) -> list[str]:
    """The columns, if a text file is a table, as `image,caption` in the common copy of Flickr8k."""
    for line in head.splitlines()[:MAX_TITLE_ROWS]:
        cells = [column_name(cell.strip(' "')) for cell in re.split(r"[,;|\t]", line)]
        if len(cells) > 1 and not set(cells).isdisjoint(CAPTION_COLUMNS):
            return cells if all(len(cell.split("_")) <= 3 for cell in cells) else []
    return []


def is_document(data: bytes, head: str) -> bool:
    """One JSON object with sections, and not a table of records."""
    return head.lstrip().startswith("{") and bool(_BY_IMAGE.match(head) or _SECTIONS.search(data))


def references_in(document: Any, location: str) -> AnnotationFile:
    if coco.kind_of(document) or "annotations" in document:
        return coco.captions_of(document, location)
    if "images" not in document:
        listed = (
            (key, [its] if isinstance(its, str) else its or []) for key, its in document.items()
        )
        return _gather(location, ((key, "", str(text), "") for key, its in listed for text in its))
    try:
        rows = [
            (str(image.get("cocoid", "")), image["filename"], said["raw"], image.get("split", ""))
            for image in document["images"]
            for said in image["sentences"]
        ]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{location}: neither COCO captions nor a Karpathy split") from None
    return _gather(location, rows)


def _gather(location: str, rows: Iterable[tuple[str, str, str, str]]) -> AnnotationFile:
    """Each row is an id, a file name, a caption and a split, any of which may be empty."""
    found = AnnotationFile(location)
    for image_id, name, caption, split in rows:
        if not name and image_id.lower().endswith(IMAGE_SUFFIXES):
            image_id, name = "", image_id
        if not (image_id or name):
            found.problems["captions with no image"] += 1
            continue
        name = name.replace("\\", "/")
        image = AnnotatedImage(canonical_id(image_id), name, None)
        image = found.images.setdefault(name or image.image_id, image)
        image.labels = [split.lower()] if split else image.labels
        if caption.strip():
            image.items.append(caption.strip())
        else:
            found.problems["empty captions"] += 1
    if not found.images:
        raise InputError(f"{location}: it holds no caption with an image's name or id")
    return found
