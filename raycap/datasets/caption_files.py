"""Bare captions from any file that holds some, for counting words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raycap.datasets import coco
from raycap.datasets.caption_cells import CAPTION_COLUMNS, caption_columns, captions_by_row
from raycap.datasets.caption_layouts import layout_of, read_tokens, split_lines
from raycap.datasets.files import read_unpacked
from raycap.datasets.references import parse_document, references_in
from raycap.datasets.tables import column_name, is_parquet, parse_table
from raycap.errors import InputError, first_line

BLOCK = 250_000
# A shard may have no suffix, as Spark's `part-00000`.
_CAPTION_FILE = re.compile(
    r"([^.]*|.*\.(txt|text|token|[ct]sv|jsonl?|ndjson|parquet))(\.gz)?|.*\.zip"
)
_ABOUT_A_FOLDER = re.compile(
    r"_|(read_?me|licen[cs]e|copying|notice|change(s|log)|citation|authors|makefile|requirements"
    r"|(md5|sha\d+)sums?|dataset_infos?)(?![a-z])"
)


def may_hold_captions(name: str) -> bool:
    """For a file that was not named, but found in a folder."""
    base = name.lower().rpartition("/")[2]
    return bool(_CAPTION_FILE.fullmatch(base)) and not _ABOUT_A_FOLDER.match(base)


def read_caption_blocks(location: str, column: str | None = None) -> Iterator[pa.Array]:
    """Blank lines and missing values are not captions."""
    data = read_unpacked(location, member_prefix="captions")
    names = (column_name(column),) if column else CAPTION_COLUMNS
    layout = layout_of(data, location)
    if is_parquet(data):
        blocks = _parquet(data, location, names)
    elif layout == "document":
        blocks = _in_blocks(_in_document(parse_document(data, location), location))
    elif layout == "table" or column:
        table = parse_table(data, location, [names], numbered=names)
        blocks = _in_blocks(chain.from_iterable(captions_by_row(table, location, names)))
    elif layout == "tokens":
        blocks = _in_blocks(read_tokens(data, location)[1])
    else:
        blocks = _in_blocks(split_lines(data, location))
    for block in blocks:
        yield block.filter(pc.binary_length(pc.utf8_trim_whitespace(block)).cast(pa.bool_()))


def _in_document(document: Any, location: str) -> Iterable[str]:
    if "albums" in document:  # VIST, in which each annotation is a list of one
        try:
            return [e.get("original_text") or "" for its in document["annotations"] for e in its]
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{location}: it has albums, but not VIST's layout") from None
    if coco.kind_of(document) == "captions":
        return coco.bare_captions(document, location)
    if coco.kind_of(document):
        raise InputError(f"{location}: a COCO file, but not one of captions")
    images = references_in(document, location).images.values()
    return (text for image in images for text in image.items)


def _parquet(data: bytes, location: str, names: Sequence[str]) -> Iterator[pa.Array]:
    """Only its captions are read, since another column may hold the images."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if not (columns := caption_columns(stored := file.schema_arrow.names, names)):
            raise InputError(
                f"{location}: no column {names[0]!r} (it has: {', '.join(stored):.200})"
            )
        for batch in file.iter_batches(BLOCK, columns=columns):
            rows = captions_by_row(batch.to_pandas(), location, names)
            yield from _in_blocks(chain.from_iterable(rows))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location}: cannot read its captions ({first_line(error)})") from None


def _in_blocks(texts: pa.Array | Iterable[str]) -> Iterator[pa.Array]:
    array = texts if isinstance(texts, pa.Array) else pa.array(list(texts), pa.large_string())
    return (array.slice(start, BLOCK) for start in range(0, len(array), BLOCK))
