"""A run's report.html."""

from typing import Any

from raycap.report.page import render
from raycap.runs.folder import RunFolder
from raycap.workflows.study.report.contents import metrics_of, tables
from raycap.workflows.study.report.figures import figure_notes, figures
from raycap.workflows.study.report.gallery import build_gallery
from raycap.workflows.study.report.glossary import Glossary


def study_page(folder: RunFolder, record: dict[str, Any], summary: dict[str, Any]) -> bytes:
    return render(
        __package__,
        "report.html",
        script="filters.js",
        summary=summary,
        record=record,
        tables=tables(summary, record),
        figures=figures(summary),
        notes=figure_notes(summary),
        gallery=build_gallery(folder, record, summary["false_pairs"]),
        new_terms=Glossary(),
        metrics=metrics_of(summary["results"]),
    )
