"""Bare captions from any file that holds some, for counting words."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raycap.datasets import coco
from raycap.datasets.files import decode, parse_json, read_unpacked
from raycap.datasets.references import (
    CAPTION_COLUMNS,
    FLICKR_LINE,
    HEAD_BYTES,
    header_in,
    is_document,
    references_in,
)
from raycap.datasets.tables import column_name, is_json, parse_table, text_column
from raycap.errors import InputError, first_line

TABLE_SUFFIXES = re.compile(r"\.[ct]sv(\.gz|\.zip)?$", re.IGNORECASE)
BLOCK = 250_000


def read_caption_blocks(location: str, column: str | None = None) -> Iterator[pa.Array]:
    """Blank lines and missing values are not captions."""
    data = read_unpacked(location, member_prefix="captions")
    names = (column_name(column),) if column else CAPTION_COLUMNS
    head = data[:HEAD_BYTES].decode("utf-8-sig", "ignore")
    if data.startswith(b"PAR1"):
        blocks = _parquet(data, location, names)
    elif is_document(data, head):
        document = parse_json(data, location)
        if "annotations" not in document and "anns" not in document:
            images = references_in(document, location).images.values()
            texts = [text for image in images for text in image.items]
        elif coco.kind_of(document) == "captions":
            texts = [e.get("caption") for e in document["annotations"] if isinstance(e, dict)]
        elif "albums" in document:  # VIST, in which each annotation is a list of one
            texts = [e.get("original_text") for its in document["annotations"] for e in its]
        else:
            raise InputError(f"{location}: a COCO file, but not one of captions")
        blocks = _in_blocks(pa.array([t for t in texts if isinstance(t, str)], pa.large_string()))
    elif column or is_json(head) or TABLE_SUFFIXES.search(location) or header_in(head):
        table = parse_table(data, location, [names])
        name = next(name for name in names if name in table)
        table = table.explode(name)
        blocks = _in_blocks(pa.array(text_column(table, name), pa.large_string()))
    else:
        blocks = _lines(decode(data, location), head)
    for block in blocks:
        yield block.filter(pc.binary_length(pc.utf8_trim_whitespace(block)).cast(pa.bool_()))


def _lines(text: str, head: str) -> Iterator[pa.Array]:
    if "\r" in text:
        text = text.replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    if FLICKR_LINE.search(head):
        lines = lines.filter(pc.match_substring_regex(lines, FLICKR_LINE.pattern))
        lines = pc.replace_substring_regex(lines, FLICKR_LINE.pattern, r"\2\3", max_replacements=1)
    return _in_blocks(lines)


def _parquet(data: bytes, location: str, names: tuple[str, ...]) -> Iterator[pa.Array]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        stored = {column_name(name): name for name in file.schema_arrow.names}
        if not (found := [stored[name] for name in names if name in stored]):
            raise InputError(
                f"{location}: no column {names[0]!r} (it has: {', '.join(stored):.200})"
            )
        for batch in file.iter_batches(BLOCK, columns=found[:1]):
            texts = batch[0].flatten() if hasattr(batch[0].type, "value_field") else batch[0]
            yield texts.cast(pa.large_string())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location}: cannot read its captions ({first_line(error)})") from None


def _in_blocks(texts: pa.Array) -> Iterator[pa.Array]:
    return (texts.slice(start, BLOCK) for start in range(0, len(texts), BLOCK))
