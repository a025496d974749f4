"""The captions in a table's row: in one cell, in a list written into a cell, or in many columns."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from raycap.datasets.tables import family_of
from raycap.errors import InputError
from raycap.words import valid_text

CAPTION_COLUMNS = (
    *("caption", "captions", "text", "sentence", "sentences", "comment", "raw"),
    *("original_text", "original", "generated_text", "reference", "references", "ref"),
)
# How pandas, databases and spreadsheets write a missing value. "NA" and "None" may be answers.
NULLS = frozenset(["nan", "NaN", "null", "NULL", "\\N", "<NA>", "#N/A"])
MAX_NESTING = 8
_STRING = r"""[ub]?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# Python's, JSON's, NumPy's (which has no commas) and PostgreSQL's way to write a list.
_ITEM = re.compile(rf"{_STRING}|None|null|nan|NaN")
_FLAT_LIST = re.compile(rf"(?:array\()?[\[({{](?:\s*(?:{_ITEM.pattern})\s*,?)*+\s*[\])}}]")
_STARTS_A_LIST = re.compile(
    rf"""(?:array\()?\[\s*(?:[\[{{]\s*["']|{_STRING}\s*(?:[,"']|$)|["'].*["']\s*\]$)"""
    rf"|\{{\s*{_STRING}\s*:",
    re.DOTALL,
)
_ARRAY_END = re.compile(r",\s*dtype=[^()]*\)$")


class NotCaptions(ValueError):
    """Its text says what the cell holds instead."""


def captions_in(cell: Any, depth: int = 0) -> list[str]:
    """Stripped, and none for a missing value. An empty caption is one."""
    if depth > MAX_NESTING:
        raise NotCaptions("lists inside lists")
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        cell = _parsed(cell.strip())
        if isinstance(cell, str):
            return [] if cell in NULLS else [valid_text(cell)]
    if isinstance(cell, dict):  # as from a transformers pipeline, or Karpathy's sentences
        if not (keys := [key for key in CAPTION_COLUMNS if key in cell]):
            raise NotCaptions(f"an object with no caption, only {', '.join(map(str, cell)):.60}")
        return captions_in(cell[keys[0]], depth + 1)
    if isinstance(cell, list | tuple | np.ndarray):
        return [text for item in cell for text in captions_in(item, depth + 1)]
    return [] if pd.isna(cell) else [str(cell)]


def _parsed(text: str) -> Any:
    """The list or object that the text spells, or else the text."""
    if not text.startswith(("[", "(", "{", "array(")):
        return text
    listed = _ARRAY_END.sub("", text).removesuffix(")") if text.startswith("array(") else text
    try:
        if _FLAT_LIST.fullmatch(listed):
            return [_literal(item) for item in _ITEM.findall(listed) if item[-1] in "'\""]
        if _STARTS_A_LIST.match(text):
            return _literal(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise NotCaptions(f"a list that is cut off or miswritten: {text!r:.60}") from None
    return text


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            return ast.literal_eval(text)


def caption_columns(headings: Sequence[Any], names: Sequence[str] = CAPTION_COLUMNS) -> list[Any]:
    """The first of `names` that is there, with its numbered fellows: `caption`, `caption2`."""
    for name in names:
        if found := [heading for heading in headings if family_of(heading, names) == name]:
            return found
    return []


def captions_by_row(
    table: pd.DataFrame, location: str, names: Sequence[str] = CAPTION_COLUMNS
) -> list[list[str]]:
    columns = caption_columns(list(table.columns), names)
    found = []
    for number, cells in enumerate(zip(*(table[name] for name in columns), strict=True), 1):
        try:
            texts = [text for cell in cells for text in captions_in(cell)]
        except NotCaptions as error:
            raise InputError(f"{location}: row {number} holds {error}") from None
        # Among several columns, an empty cell only pads its row.
        found.append(list(filter(None, texts)) if len(columns) > 1 and any(texts) else texts)
    return found


def one_caption_by_row(
    table: pd.DataFrame, location: str, names: Sequence[str]
) -> list[str | None]:
    """None where a row has none."""
    found = captions_by_row(table, location, names)
    for number, texts in enumerate(found, 1):
        if len(texts) > 1:
            raise InputError(
                f"{location}: row {number} has {len(texts)} captions under {names[0]!r}, "
                "where one is needed"
            )
    return [texts[0] if texts else None for texts in found]
