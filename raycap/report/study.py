"""A run's report.html."""

from typing import Any

from raycap.analysis.verdicts import MARGIN
from raycap.report.contents import tables
from raycap.report.figures import figures
from raycap.report.gallery import build_cards
from raycap.report.page import render
from raycap.runs.folder import RunFolder


def study_page(folder: RunFolder, record: dict[str, Any], summary: dict[str, Any]) -> bytes:
    gallery, false_examples = build_cards(folder, record, summary["false_pairs"])
    return render(
        "report.html",
        script="filters.js",
        summary=summary,
        record=record,
        tables=tables(summary, record),
        figures=figures(summary),
        gallery=gallery,
        false_examples=false_examples,
        margin=MARGIN,
    )
