"""report.html: one file that asks for nothing from the network."""

from __future__ import annotations

import base64
import hashlib
from typing import Any

import jinja2

from raycap.analysis.verdicts import MARGIN
from raycap.report import tables, wording
from raycap.report.contents import tables as tables_of
from raycap.report.figures import figures
from raycap.report.gallery import build_cards
from raycap.runs.folder import RunFolder


def render(folder: RunFolder, record: dict[str, Any], summary: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raycap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "percent": wording.percent,
        "grouped": "{:,}".format,
    }
    script = environment.get_template("filters.js").render()
    gallery, false_examples = build_cards(folder, record, summary["false_pairs"])
    return environment.get_template("report.html").render(
        summary=summary,
        record=record,
        tables=tables_of(summary, record),
        figures=figures(summary),
        gallery=gallery,
        false_examples=false_examples,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        margin=MARGIN,
        shown_rows=tables.SHOWN_ROWS,
        exported_rows=tables.EXPORTED_ROWS,
        data_uri=tables.data_uri,
        cell_parts=tables.cell_parts,
        with_interval=wording.with_interval,
        effect_with_interval=wording.effect_with_interval,
    )
