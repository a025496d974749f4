"""Results on stdout."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import raycap
from raycap import storage
from raycap.errors import TooManyFailures
from raycap.options import Options
from raycap.report import tables
from raycap.report.wording import openings_text

MAX_ROWS = 60


def printable(text: str) -> str:
    """A name from a file must not be able to send commands to the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def line(text: str) -> None:
    print(printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if index < text_columns else "right")
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    # Wide enough for any table, because a number that is cut or folded is misread.
    Console(markup=False, emoji=False, highlight=False, width=400).print(grid)
    print()


def report_table(found: tables.Table) -> None:
    if rows := found.texts:
        table(found.headings, rows, found.is_text.index(False) if False in found.is_text else 99)


def result(found: Any, show: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        show(found)


def call(function: str, spec: Options, show: Callable[[Any], None], as_json: bool) -> None:
    """Prints what a public function gives, or what a job with too many failures did make."""
    try:
        done = getattr(raycap, function)(spec)
    except TooManyFailures as failure:
        result(failure.summary, show, as_json)
        raise
    result(getattr(done, "summary", done), show, as_json)
    if not as_json and hasattr(done, "report") and storage.exists(done.report):
        print(f"Report: {done.report}")


def errors(found: dict[str, Any], unit: str) -> None:
    print(f"{found['rows']['ok']:,} {unit} done, {found['rows']['error']:,} failed")
    for reason, count in found["errors"].items():
        print(f"  {count:,}: {printable(reason)}")


def variety(found: dict[str, Any]) -> None:
    print(f"{found['distinct_captions']:,} distinct captions, {found['vocabulary']:,} words used")
    print(f"Commonest openings: {printable(openings_text(found['openings']))}")
