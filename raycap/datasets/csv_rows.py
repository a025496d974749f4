"""CSV and TSV as people save them: any common separator, quoted or not, below any title."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from raycap.errors import InputError

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20
_WAYS_TO_NAME_AN_IMAGE = re.compile(r"\d+"), re.compile(r'[^"]+\.[A-Za-z]{3,4}')


class _Row(NamedTuple):
    lines: range
    """Its place in the file, from 0."""
    cells: list[str]


def read_csv(
    text: str, location: str, known_among: Callable[[list[str]], int]
) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows. A row that stops short has None for the rest.

    `known_among` counts the wanted columns among some headings, which is how the header is found.
    """
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(lines, known_among)
    if not (rows := _rows(lines, start, separator, location)):
        raise InputError(f"{location}: the file is empty")
    header = rows[0].cells
    for row in rows:
        where = f"{location}, line {row.lines.stop}"
        if any(row.cells[len(header) :]):
            raise InputError(f"{where}: more cells than the header has columns")
        if len(row.cells) == 1 < len(header):
            raise InputError(f"{where}: {row.cells[0]!r:.40} is not a row of the table")
    *earlier, last = (len(row.cells) for row in rows)
    if earlier and last < min(earlier) and not text.endswith(("\n", "\r")):
        raise InputError(f"{location}, line {len(lines)}: the file breaks off inside this row")
    padding = [None] * len(header)
    body = [[*row.cells, *padding][: len(header)] for row in rows if row.cells != header]
    return header, body


def _find_header(lines: Sequence[str], known_among: Callable[[list[str]], int]) -> tuple[int, str]:
    """The line and separator that show the most wanted names, so titles above it are passed."""
    best, best_score = (0, ","), (-1, 0)
    for start, line in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS if line.strip() else "":
            headings = [cell.strip().strip('"') for cell in line.split(separator)]
            found = known_among(headings)
            score = (found, len(set(headings)) if found else 0)
            if score > best_score:
                best, best_score = (start, separator), score
    return best


def _rows(lines: list[str], start: int, separator: str, location: str) -> list[_Row]:
    """Text is often written with no quoting, and then a quote mark is just a letter."""

    def parse(quoting: Any) -> list[_Row]:
        reader = csv.reader(
            lines[start:], delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        rows, first = [], start
        try:
            for cells in reader:
                end = start + reader.line_num
                if any(stripped := [cell.strip() for cell in cells]):
                    rows.append(_Row(range(first, end), stripped))
                first = end
        except csv.Error as error:
            line = start + reader.line_num
            raise InputError(f"{location}, line {line}: not valid CSV ({error})") from None
        return rows

    try:
        quoted = parse(csv.QUOTE_MINIMAL)
    except InputError:
        # A file that ends inside a quoted cell was cut off, whatever its separator.
        if separator != "\t" or _ends_inside_quotes(lines):
            raise
        return parse(csv.QUOTE_NONE)
    if any(_swallows_rows(row, lines, separator) for row in quoted if len(row.lines) > 1):
        return parse(csv.QUOTE_NONE)
    return quoted


def _ends_inside_quotes(lines: list[str]) -> bool:
    opens = re.compile(r'(?:^|\t)"')
    is_open = opens.search(lines[-1]) and lines[-1].count('"') % 2
    return bool(is_open) and not lines[-1].endswith(("\n", "\r"))


def _swallows_rows(row: _Row, lines: list[str], separator: str) -> bool:
    """Whether a cell of several lines is really whole rows between two stray quote marks."""
    split = [lines[n].strip("\r\n").split(separator) for n in row.lines if lines[n].strip()]
    if min(map(len, split)) < max(2, len(row.cells)):
        return separator == "\t" and any("\t" in cell for cell in row.cells)
    # Commas also occur in prose, so there each line must name an image in the same column.
    return separator == "\t" or any(
        all(way.fullmatch(cells[column].strip()) for cells in split)
        for column in (0, -1)
        for way in _WAYS_TO_NAME_AN_IMAGE
    )
