"""A run's report.html."""

from typing import Any

from raycap.report.page import render
from raycap.runs.folder import RunFolder
from raycap.workflows.study.report.contents import tables
from raycap.workflows.study.report.figures import figures
from raycap.workflows.study.report.gallery import build_cards


def study_page(folder: RunFolder, record: dict[str, Any], summary: dict[str, Any]) -> bytes:
    gallery, false_examples = build_cards(folder, record, summary["false_pairs"])
    return render(
        __package__,
        "report.html",
        script="filters.js",
        summary=summary,
        record=record,
        tables=tables(summary, record),
        figures=figures(summary),
        gallery=gallery,
        false_examples=false_examples,
    )
