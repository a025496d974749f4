"""A comparison's or a night's checks as rows, alike for the terminal, pages and CI."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from raycap.report.wording import effect_with_interval, figure, percent
from raycap.schema import PASSED, TRIPPED, UNDECIDED

NOT_APPLICABLE = "not applicable"
HEADINGS = ("check", "result", "n", "base", "new", "new - base", "note")
_MOVES = {"higher": "fall", "lower": "rise", "same": "change"}


class CheckRow(NamedTuple):
    name: str
    state: str
    n: str = ""
    base: str = ""
    new: str = ""
    change: str = ""
    note: str = ""


class Section(NamedTuple):
    title: str
    rows: list[CheckRow]
    footer: str = ""


def comparison_section(found: Mapping[str, Any], title: str = "") -> Section:
    measures = {measure["name"]: measure for measure in found["measures"]}
    rows = [_gate_row(gate, measures[gate["metric"]]) for gate in found["gates"]]
    lost = found["lost_rows"]
    examples = ", ".join(" ".join(row) for row in lost["examples"][:3])
    state, note = (TRIPPED, f"such as {examples}") if lost["count"] else (PASSED, "")
    rows.append(CheckRow("lost rows", state, new=f"{lost['count']:,}", note=note))
    if not any(row.state == TRIPPED for row in rows):
        rows += health_rows(check for check in found["health"] if check["tripped"])
    rows += [CheckRow(n, NOT_APPLICABLE, note=why) for n, why in found["not_applicable"].items()]
    return Section(title, rows, images_text(found["images"]))


def night_sections(night: Mapping[str, Any], comparisons: Mapping[str, Any]) -> list[Section]:
    """Baselines that give the same table share one."""
    sections: list[Section] = []
    for role, found in comparisons.items():
        section = comparison_section(found, f"Against the {role} run, {night['compared'][role]}")
        if sections and sections[-1][1:] == section[1:]:
            title = f"{sections.pop().title}, and the {role} run, {night['compared'][role]}"
            section = section._replace(title=title)
        sections.append(section)
    if health := night.get("health"):
        sections.append(Section("Health", health_rows(health)))
    return sections


def night_notes(night: Mapping[str, Any]) -> list[str]:
    """Why it has its verdict, and why it captioned afresh."""
    if change := night.get("model_changed"):
        return [*night["reasons"], f"the model has changed, so nothing was reused: {change}"]
    return night["reasons"]


def health_rows(checks: Iterable[Mapping[str, Any]]) -> list[CheckRow]:
    return [
        CheckRow(
            f"health: {check['name']}",
            TRIPPED if check["tripped"] else PASSED,
            new=percent(check["value"]),
            note=check["reason"] or f"the limit is {check['limit']:.0%}",
        )
        for check in checks
    ]


def shown_columns(rows: list[CheckRow]) -> tuple[list[str], list[list[str]]]:
    """The headings and the cells of the columns that are not empty."""
    kept = [place for place in range(len(HEADINGS)) if any(row[place] for row in rows)]
    return [HEADINGS[place] for place in kept], [[row[place] for place in kept] for row in rows]


def headline(found: Mapping[str, Any]) -> str:
    if not found["passed"]:
        return "The new run is worse"
    undecided = [gate["metric"] for gate in found["gates"] if gate["state"] == UNDECIDED]
    return f"No gate tripped; undecided: {', '.join(undecided)}" if undecided else "No gate tripped"


def images_text(images: Mapping[str, int]) -> str:
    said = [f"{images['paired']:,} images in common, {images['changed']:,} with another caption"]
    if others := [f"{images[n]:,} {n}" for n in ("added", "removed", "edited") if images[n]]:
        said.append(f"left out: {', '.join(others)}")
    return "; ".join(said) + "."


def _gate_row(gate: Mapping[str, Any], measure: Mapping[str, Any]) -> CheckRow:
    move, note = _MOVES[gate["direction"]], gate["reason"]
    if gate["state"] == PASSED:
        note = f"would have seen a {move} of {gate['detectable']:.2g}"
    elif gate["state"] == UNDECIDED:
        note = (
            f"could miss a {move} of {gate['detectable']:.2g}"
            if gate["detectable"]
            else "no interval"
        )
        if gate["images_needed"]:
            note += f"; about {gate['images_needed']:,} images would decide"
        elif not gate["tolerance"]:
            note += "; give it a tolerance"
    values = figure(measure["base"]), figure(measure["new"])
    change = effect_with_interval(measure["difference"], measure["low"], measure["high"])
    return CheckRow(gate["metric"], gate["state"], f"{measure['n']:,}", *values, change, note)
