"""What `compare` and `nightly` print."""

from typing import Any

import raycap
from raycap.errors import GateTripped
from raycap.report import terminal
from raycap.report.wording import effect_with_interval, figure, gate_text
from raycap.schema import TRIPPED
from raycap.workflows.regression.options import NightlySpec, SweepSpec
from raycap.workflows.regression.report import many
from raycap.workflows.regression.report.verdict_table import (
    NOT_APPLICABLE,
    Section,
    comparison_section,
    headline,
    night_sections,
    shown_columns,
)

SHOWN_BY_ABLATION = ("jaccard@", "text_effect@", "changed@noise")


def _checks(section: Section) -> None:
    if section.title:
        terminal.line(f"{section.title}:")
    rows = [row for row in section.rows if row.state != NOT_APPLICABLE]
    # Why a check tripped is the command's last line.
    rows = [row._replace(state="TRIPPED", note="") if row.state == TRIPPED else row for row in rows]
    headings, cells = shown_columns(rows)
    terminal.table(headings, cells, text_columns=len(headings))
    for row in section.rows:
        if row.state == NOT_APPLICABLE:
            print(f"No {row.name} gate: {row.note}.")
    if section.footer:
        print(section.footer, end="\n\n")


def _ungated_measures(found: dict[str, Any]) -> None:
    rows = [
        [
            m["name"],
            f"{m['n']:,}",
            figure(m["base"]),
            figure(m["new"]),
            effect_with_interval(m["difference"], m["low"], m["high"]),
        ]
        for m in found["measures"]
        if ("@" not in m["name"] or m["name"].startswith(SHOWN_BY_ABLATION))
        and not gate_text(found, m["name"])
    ]
    terminal.table(["metric", "n", "base", "new", "new - base"], rows[: terminal.MAX_ROWS])


def _many(found: dict[str, Any]) -> None:
    for table in many.tables_of(found):
        terminal.report_table(table)
    for note in many.notes(found):
        terminal.line(note)


def sweep(given: dict[str, Any], as_json: bool) -> None:
    terminal.call("sweep", SweepSpec(**given), _many, as_json)


def compare(given: dict[str, Any], as_json: bool) -> None:
    compared = raycap.compare(**given)

    def show(found: dict[str, Any]) -> None:
        if "runs" in found:
            _many(found)
            return print(f"Report: {compared.report}")
        _ungated_measures(found)
        _checks(comparison_section(found))
        terminal.line(f"{headline(found)}. Report: {compared.report}")

    terminal.result(compared.summary, show, as_json)
    if not compared.passed:
        raise GateTripped("; ".join(compared.summary["reasons"]))


def nightly(given: dict[str, Any], as_json: bool) -> None:
    spec = NightlySpec(**given)
    result = raycap.nightly(spec)

    def show(night: dict[str, Any]) -> None:
        if not result.comparisons:
            terminal.table(
                ["metric", "value"], [(n, figure(v)) for n, v in night["values"].items()]
            )
        for section in night_sections(night, result.comparisons):
            _checks(section)
        if night["model_changed"]:
            terminal.line(f"The model has changed: {night['model_changed']}")
        rows = f"{night['rows']['made']:,} rows made, {night['rows']['reused']:,} reused"
        print(f"{night['name']}: {night['verdict']} ({rows})\nTrend: {result.trend}")

    terminal.result(result.night, show, as_json)
    if not result.passed:
        raise GateTripped("; ".join(result.night["reasons"]))
