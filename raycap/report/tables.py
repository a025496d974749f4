"""A table of the report: shown with intervals in its cells, and exported as CSV and LaTeX."""

from __future__ import annotations

import base64
import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from raycap.report.wording import ABSENT, figure, percent

# With these a report stays small whatever the run. summary.json always holds every row.
SHOWN_ROWS, EXPORTED_ROWS, MAX_CELL = 150, 600, 200
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's `\\`, a bracket or a star would be read as its argument
    "*": "{*}",
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
}


class Ranged(NamedTuple):
    """A number and its 95% interval. It exports to CSV as three columns."""

    value: float | None
    low: float | None = None
    high: float | None = None
    is_share: bool = False
    of: int | None = None

    @classmethod
    def from_share(cls, share: dict[str, Any] | None) -> Ranged:
        if not share:
            return cls(None)
        return cls(share["rate"], share["low"], share["high"], True, share["n"])

    @classmethod
    def from_estimate(cls, estimate: dict[str, Any], is_share: bool = False) -> Ranged:
        return cls(estimate["value"], estimate["low"], estimate["high"], is_share)

    def parts(self) -> tuple[str, str]:
        show = percent if self.is_share else figure
        interval = "" if self.low is None else f"[{show(self.low)}, {show(self.high)}]"
        return show(self.value), interval + (f" of {self.of:,}" if self.of else "")


class PValue(float):
    """Shown with its leading digits, however small."""

    @classmethod
    def of(cls, p: float | None) -> PValue | None:
        return None if p is None else cls(p)


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def cell_parts(cell: Any) -> tuple[str, str]:
    """The cell's text, and the smaller text that follows it."""
    if isinstance(cell, Ranged):
        return cell.parts()
    if isinstance(cell, PValue):
        return figure(cell) if cell >= 0.001 else f"{cell:.1e}" if cell else "< 1e-300", ""
    if isinstance(cell, float):
        return figure(cell), ""
    return ABSENT if cell is None else f"{cell:,}" if isinstance(cell, int) else cell[:MAX_CELL], ""


@dataclass(frozen=True)
class Table:
    name: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of_settings(cls, record: dict[str, Any]) -> Table:
        rows = [[k, str(record[k])] for k in ("source", "fingerprint", "started") if k in record]
        for section in ("model", "spec", "metrics", "plugins", "versions"):
            values = record.get(section, {})
            rows += [[f"{section}.{k}", str(v)] for k, v in values.items() if v not in (None, [])]
        return cls("settings", ["setting", "value"], rows)

    @property
    def is_text(self) -> list[bool]:
        columns = range(len(self.headings))
        return [any(isinstance(row[column], str) for row in self.rows) for column in columns]

    def csv(self) -> str:
        rows = self.rows[:EXPORTED_ROWS]
        ends = []
        for column in range(len(self.headings)):
            ranged = [row[column] for row in rows if isinstance(row[column], Ranged)]
            has_totals = any(cell.of for cell in ranged)
            ends.append(("", " low", " high", " of")[: 4 if has_totals else 3 if ranged else 1])
        writer = csv.writer(text := io.StringIO())
        writer.writerow(
            _for_spreadsheet(heading + end)
            for heading, its in zip(self.headings, ends, strict=True)
            for end in its
        )
        for row in rows:
            cells = (c if isinstance(c, Ranged) else Ranged(c) for c in row)
            writer.writerow(
                _for_spreadsheet(value)
                for cell, its in zip(cells, ends, strict=True)
                for value in (*cell[:3], cell.of)[: len(its)]
            )
        return text.getvalue()

    @property
    def texts(self) -> list[list[str]]:
        return [[" ".join(cell_parts(cell)).strip() for cell in row] for row in self.rows]

    def latex(self) -> str:
        def line(cells: Sequence[Any]) -> str:
            texts = (" ".join(" ".join(cell_parts(cell)).split()) for cell in cells)
            escaped = ("".join(_LATEX.get(letter, letter) for letter in text) for text in texts)
            return " & ".join(escaped) + r" \\"

        columns = "".join("l" if is_text else "r" for is_text in self.is_text)
        head = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        body = [line(self.headings), r"\midrule", *map(line, self.rows[:EXPORTED_ROWS])]
        return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])


def _for_spreadsheet(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value[:MAX_CELL]}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value[:MAX_CELL]
    return float(f"{value:.9g}") if isinstance(value, float) else value
