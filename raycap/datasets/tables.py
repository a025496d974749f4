"""Tables as people save them: CSV with any common separator, JSON, JSON Lines or Parquet."""

import io
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raycap.datasets.csv_rows import read_csv
from raycap.datasets.files import decode, parse_json, read_unpacked
from raycap.errors import InputError, first_line

TRUE, FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")

Columns = Sequence[str | tuple[str, ...]]
"""Each is a name, or several of which one will do."""


def column_name(heading: Any) -> str:
    return re.sub(r"[\s\-]+", "_", str(heading).strip().lower())


def family_of(heading: Any, names: Collection[str]) -> str:
    """Which of `names` it is, with any number after it, as `Caption 2`. Else ''."""
    name = column_name(heading)
    stem = re.sub(r"[_.#]*\d+$|_[a-e]$", "", name)
    return name if name in names else stem if stem in names else ""


def read_table(location: str, required: Columns, optional: Sequence[str] = ()) -> pd.DataFrame:
    return parse_table(read_unpacked(location), location, required, optional)


def parse_table(
    data: bytes,
    location: str,
    required: Columns,
    optional: Sequence[str] = (),
    *,
    numbered: Sequence[str] = (),
) -> pd.DataFrame:
    """Known columns get their standard names, others keep theirs. CSV cells are all text.

    A column in `numbered` may come as several, each with a number after its name.
    """
    choices = [(column,) if isinstance(column, str) else column for column in required]

    def lacking(headings: Sequence[Any]) -> list[tuple[str, ...]]:
        names = {family_of(heading, numbered) or column_name(heading) for heading in headings}
        return [choice for choice in choices if names.isdisjoint(choice)]

    if is_parquet(data):
        try:
            table = pd.read_parquet(io.BytesIO(data))
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{location}: a damaged Parquet file ({first_line(error)})") from None
        table = table.reset_index() if any(table.index.names) else table
    elif is_json(text := decode(data, location)):
        table = _from_json(text, location)
    else:
        header, rows = read_csv(text, location, lambda cells: len(choices) - len(lacking(cells)))
        table = pd.DataFrame(rows, columns=header, dtype=object).loc[:, list(map(bool, header))]

    known = {*itertools.chain(*choices), *optional}
    table = table.rename(columns=lambda old: new if (new := column_name(old)) in known else old)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{location}: two columns are named {repeated!r}")
    for names in lacking(list(table.columns)):
        found = ", ".join(map(str, table.columns)) or "none"
        wanted = " or ".join(map(repr, names))
        raise InputError(f"{location}: no column {wanted} (it has: {found:.200})")
    return table


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1")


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


def text_column(table: pd.DataFrame, *names: str) -> list[str]:
    """The first of these columns that is there, as stripped text, with '' for what is missing."""
    if not (present := [name for name in names if name in table]):
        return [""] * len(table)
    values = table[present[0]].astype(object)
    return [str(value).strip() for value in values.where(values.notna(), "")]


def flag_column(table: pd.DataFrame, name: str, location: str) -> list[bool]:
    """False where missing."""
    cells = [text.lower() for text in text_column(table, name)]
    if unknown := sorted(set(cells) - {*TRUE, *FALSE, *MISSING}):
        raise InputError(f"{location}: {name} holds {unknown[0]!r:.40}; write true or false")
    return [cell in TRUE for cell in cells]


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
