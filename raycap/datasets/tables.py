"""Tables as people save them: CSV with any common separator, JSON, JSON Lines or Parquet."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from raycap.datasets.files import decode, parse_json, read_unpacked
from raycap.errors import InputError, first_line

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")

Columns = Sequence[str | tuple[str, ...]]
"""Each is a name, or several of which one will do."""


def column_name(heading: Any) -> str:
    return re.sub(r"[\s\-]+", "_", str(heading).strip().lower())


def read_table(location: str, required: Columns, optional: Sequence[str] = ()) -> pd.DataFrame:
    return parse_table(read_unpacked(location), location, required, optional)


def parse_table(
    data: bytes, location: str, required: Columns, optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Known columns get their standard names, others keep theirs. CSV cells are all text."""
    choices = [(column,) if isinstance(column, str) else column for column in required]
    if data.startswith(b"PAR1"):
        try:
            table = pd.read_parquet(io.BytesIO(data))
        except (OSError, ValueError) as error:
            raise InputError(f"{location}: a damaged Parquet file ({first_line(error)})") from None
    elif is_json(text := decode(data, location)):
        table = _from_json(text, location)
    else:
        table = _from_csv(text, location, choices)

    known = {*itertools.chain(*choices), *optional}
    table = table.rename(columns=lambda old: new if (new := column_name(old)) in known else old)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{location}: two columns are named {repeated!r}")
    for names in choices:
        if not any(name in table for name in names):
            found = ", ".join(map(str, table.columns)) or "none"
            wanted = " or ".join(map(repr, names))
            raise InputError(f"{location}: no column {wanted} (it has: {found:.200})")
    return table


def is_json(text: str) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text) is not None


def _from_json(text: str, location: str) -> pd.DataFrame:
    if text.lstrip().startswith("["):
        records = parse_json(text, location)
    else:
        lines = enumerate(text.split("\n"), 1)
        records = [parse_json(line, f"{location}, line {n}") for n, line in lines if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{location}: each record must be a JSON object")
    return pd.DataFrame(records, dtype=object)


def _from_csv(text: str, location: str, choices: Sequence[tuple[str, ...]]) -> pd.DataFrame:
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(lines, choices)
    # Tab-separated text is often written with no quoting, and then a quote mark is just a letter.
    quotings: list[Any] = [csv.QUOTE_MINIMAL, *[csv.QUOTE_NONE] * (separator == "\t")]
    for quoting in quotings:
        reader = csv.reader(
            lines[start:], delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
            break
        except csv.Error as error:
            problem = f"{location}, line {start + reader.line_num}: not valid CSV ({error})"
    else:
        raise InputError(problem)
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if not rows:
        raise InputError(f"{location}: the file is empty")
    header = rows[0][1]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{location}, line {line}: more cells than the header has columns")
        if len(cells) == 1 < len(header):
            raise InputError(f"{location}, line {line}: {cells[0]!r:.40} is not a row of the table")
    padding = [""] * len(header)
    body = [(cells + padding)[: len(header)] for _, cells in rows if cells != header]
    table = pd.DataFrame(body, columns=header, dtype=object)
    return table.loc[:, [bool(name) for name in header]]


def _find_header(lines: Sequence[str], choices: Sequence[tuple[str, ...]]) -> tuple[int, str]:
    """The line and separator that show the most required names, so titles above it are passed."""
    best, best_score = (0, ","), (-1, 0)
    for start, line in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS if line.strip() else "":
            names = {column_name(cell.strip().strip('"')) for cell in line.split(separator)}
            found = sum(not names.isdisjoint(choice) for choice in choices)
            score = (found, len(names) if found else 0)
            if score > best_score:
                best, best_score = (start, separator), score
    return best


def text_column(table: pd.DataFrame, name: str) -> list[str]:
    """A column as stripped text, with '' for what is missing."""
    values = table[name].astype(object)
    return [str(value).strip() for value in values.where(values.notna(), "")]


def number_column(table: pd.DataFrame, name: str, location: str) -> np.ndarray:
    """For small quantities, in which a comma can only be the decimal mark. NaN where missing."""
    numbers = np.full(len(table), np.nan)
    for row, text in enumerate(text_column(table, name)):
        try:
            if text.lower() not in MISSING:
                spelt = text.replace(",", ".").replace("−", "-")
                numbers[row] = float(spelt.removesuffix("%")) / (100 if text[-1] == "%" else 1)
        except ValueError:
            raise InputError(f"{location}: {name} holds {text!r:.40}, which is no number") from None
    return numbers
