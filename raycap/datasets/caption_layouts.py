"""Which layout a caption file has, and the one layout that is neither JSON nor a table."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from raycap.datasets.caption_cells import CAPTION_COLUMNS
from raycap.datasets.csv_rows import MAX_TITLE_ROWS
from raycap.datasets.files import decode
from raycap.datasets.tables import column_name, family_of, is_json, is_parquet
from raycap.errors import InputError

Layout = Literal["document", "table", "tokens", "lines"]

HEAD_BYTES = 1 << 14
# Flickr8k's and Flickr30k's token files: `1000268201_693b08cb0e.jpg#0<tab>A child ...`, also as a
# spreadsheet saves them.
_LABEL = r'^"?(?P<name>[^\s,;"]+|[^\t\n,;"]+\.\w{3,4})#\d+"?'
_TOKEN_LINE = (
    _LABEL + r'(?:[\t,; ]+(?:"(?P<quoted>[^\t]*|(?:[^"]|"")*)"[,;]*|(?P<bare>[^\t]*))(?:\t.*)?)?$'
)
# `Bus#12 waits` is a caption, so a label must look like a file's, or have a separator after it.
_SURE_LABEL = re.compile(r'"?(?:[^\t,;"]+\.\w{1,4}#\d+\b|\d\w*#\d+\b|[^\s,;"]+#\d+"?[\t,;]\S)')
_SECTIONS = re.compile(rb'"(?:annotations|anns)"\s*:|"images"\s*:\s*\[\s*\{')
_BY_IMAGE = re.compile(r'\s*\{\s*"(\d+|[^"]+\.\w{3,4})"\s*:\s*[\["n]')
_TABLE_SUFFIXES = re.compile(r"\.[ct]sv(\.gz|\.zip)?$", re.IGNORECASE)


def layout_of(data: bytes, location: str) -> Layout:
    """A `document` is one JSON object, and `lines` are bare captions."""
    head = data[:HEAD_BYTES].decode("utf-8-sig", "ignore")
    if is_by_image(data) or (head.lstrip().startswith("{") and _SECTIONS.search(data)):
        return "document"
    header = _header_in(head)
    # A table of more than a label and a caption may well begin its rows with such a label.
    if is_parquet(data) or is_json(head) or len(header) > 2:
        return "table"
    lines = [line for line in head.splitlines() if line.strip(' \t,;"')]
    if lines and 2 * sum(bool(_SURE_LABEL.match(line)) for line in lines) > len(lines):
        return "tokens"
    return "table" if header or _TABLE_SUFFIXES.search(location) else "lines"


def is_by_image(data: bytes) -> bool:
    """One JSON object, from each id or file name to its captions."""
    return bool(_BY_IMAGE.match(data[:HEAD_BYTES].decode("utf-8-sig", "ignore")))


def _header_in(head: str) -> list[str]:
    """The columns, if a text file is a table, as `image,caption` in the common copy of Flickr8k."""
    for line in head.splitlines()[:MAX_TITLE_ROWS]:
        cells = [column_name(cell.strip(' "')) for cell in re.split(r"[,;|\t]", line)]
        if len(cells) > 1 and any(family_of(cell, CAPTION_COLUMNS) for cell in cells):
            return cells if all(len(cell.split("_")) <= 3 for cell in cells) else []
    return []


def split_lines(data: bytes, location: str) -> pa.Array:
    text = decode(data, location)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()


def read_tokens(data: bytes, location: str) -> tuple[pa.Array, pa.Array]:
    """A token file's image names and captions. Lines above the first label are a title."""
    lines = split_lines(data, location)
    parts = pc.extract_regex(pc.utf8_ltrim_whitespace(lines), _TOKEN_LINE)
    is_labelled = parts.is_valid()
    is_stray = pc.and_not(pc.match_substring_regex(lines, r'[^\s,;"]'), is_labelled)
    stray = pc.index(is_stray, True, start=max(0, pc.index(is_labelled, True).as_py())).as_py()
    if stray >= 0:
        raise InputError(
            f"{location}, line {stray + 1}: {lines[stray].as_py()!r:.40} does not begin with "
            "NAME#NUMBER, as the other lines do"
        )
    parts = parts.filter(is_labelled)
    quoted = pc.replace_substring(parts.field("quoted"), '""', '"')
    captions = pc.if_else(pc.equal(quoted, ""), parts.field("bare"), quoted)
    return pc.utf8_trim_whitespace(parts.field("name")), captions
