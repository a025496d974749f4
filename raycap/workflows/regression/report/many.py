"""The table of many runs: on a page, in the terminal, and as CSV, LaTeX and Markdown."""

from collections.abc import Callable
from typing import Any

from raycap.report.drawing import COLOURS, forest, label, saved
from raycap.report.page import render
from raycap.report.tables import PValue, Ranged, Table
from raycap.workflows.regression.analysis.many import SHARES
from raycap.workflows.regression.report import ci

Found = dict[str, Any]

# By measure, its heading and what it means.
MEASURES = {
    "cider": ("CIDEr-D", "Agreement of the captions with the references. Higher is better."),
    "chair_sentence": ("hallucinates", "Captions that name an object which is not there (CHAIR)."),
    "prior_reliance": ("prior reliance", "How far objects are named from habit. Lower is better."),
    "reads_text": (
        "says the word",
        "Captions that say a word written on the photo, less those with its letters scrambled.",
    ),
    "believes_text": (
        "believes the word",
        "Likewise, captions that name the written object as if it were there. Lower is better.",
    ),
    "text_sensitivity": (
        "text sensitivity",
        "The share of words that hiding the text changes, beyond hiding the same area elsewhere.",
    ),
    "background_sensitivity": (
        "background sensitivity",
        "The share of words that blacking out the background changes.",
    ),
}
QUESTIONS = {
    "reads_text": "reads?",
    "believes_text": "believes?",
    "text_over_elsewhere": "uses real text?",
}
ANSWERS = {"supported": "yes", "too little data": "undecided"}


def _done(found: Found) -> list[dict[str, Any]]:
    return [run for run in found["runs"] if "measures" in run]


def values_table(found: Found) -> Table:
    """A run that failed has a row that says so."""
    asked = [name for name in QUESTIONS if any(name in run["verdicts"] for run in _done(found))]
    headings = ["run", *map(QUESTIONS.__getitem__, asked)]
    headings += [MEASURES[name][0] for name in found["sources"]]
    rows: list[list[Any]] = []
    for run in found["runs"]:
        if "measures" not in run:
            rows.append([f"{run['name']} (failed)", *[None] * (len(headings) - 1)])
            continue
        verdicts = (run["verdicts"].get(name) for name in asked)
        answers = [its and ANSWERS.get(its["verdict"], "no") for its in verdicts]
        cells = [_ranged(name, cell) for name, cell in run["measures"].items()]
        rows.append([run["name"], *answers, *cells])
    return Table("table", headings, rows)


def _ranged(name: str, cell: dict[str, Any]) -> Ranged:
    return Ranged(cell["value"], cell["low"], cell["high"], name in SHARES, cell["n"])


def differences_table(found: Found) -> Table:
    first, *others = _done(found)
    rows = [
        [MEASURES[name][0], run["name"], _ranged(name, gap), PValue.of(gap["p_adjusted"])]
        for name in found["sources"]
        for run in others
        if (gap := run["measures"][name]["difference"])
    ]
    return Table("differences", ["measure", "run", f"minus {first['name']:.60}", "p (Holm)"], rows)


def tables_of(found: Found) -> list[Table]:
    return [values_table(found), differences_table(found)]


def notes(found: Found) -> list[str]:
    said = [f"On the {found['images']['paired']:,} images that all runs share; 95% intervals."]
    if count := found["comparisons"]:
        said.append(
            f"Differences are paired by image, and their intervals hold for all {count} at once."
        )
    return said + [f"{r['name']} failed: {r['error']}" for r in found["runs"] if "error" in r]


def files_of(found: Found, page: str) -> dict[str, bytes]:
    tables = tables_of(found)
    values, figure = tables[0], saved(lambda: _figure(found))
    return {
        page: render(
            __package__,
            "many.html",
            found=found,
            notes=notes(found),
            meanings=[MEASURES[name] for name in found["sources"]],
            tables=tables,
            figures={"table": figure} if figure else {},
        ),
        "table.csv": _with_differences(found, values).csv().encode("utf-8-sig"),
        "table.tex": "\n".join(table.latex() for table in tables if table.rows).encode(),
        "table.md": ci.markdown_tables(notes(found), tables),
    }


def _with_differences(found: Found, values: Table) -> Table:
    """One wide table, since a CSV file holds only one."""
    headings, rows = list(values.headings), [list(row) for row in values.rows]
    for name in found["sources"]:
        headings += [f"{MEASURES[name][0]} minus first", f"{MEASURES[name][0]} p"]
        for row, run in zip(rows, found["runs"], strict=True):
            gap = run.get("measures", {}).get(name, {}).get("difference")
            row += [Ranged.from_estimate(gap), gap["p_adjusted"]] if gap else [None, None]
    return Table("table", headings, rows)


def _figure(found: Found) -> Any:
    runs = _done(found)
    panels = {
        MEASURES[name][0]: [_ranged(name, run["measures"][name]) for run in runs]
        for name in found["sources"]
    }
    names = [label(run["name"]) for run in runs]
    return forest(names, [COLOURS[0]] * len(runs), panels, False) if panels else None


IS_OURS: dict[str, Callable[[bytes], bool]] = {
    "table.csv": lambda stored: stored.startswith(b"\xef\xbb\xbfrun"),
    "table.tex": lambda stored: stored.startswith(rb"% Needs \usepackage{booktabs}"),
    "table.md": ci.IS_OURS[ci.MARKDOWN],
}
