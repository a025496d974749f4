"""Numbers as text, alike in the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

ABSENT = "n/a"


def figure(value: float | None, digits: int = 3) -> str:
    return ABSENT if value is None else f"{value:z.{digits}f}"


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{value:z.1%}"


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return figure(value) + ("" if low is None else f" [{figure(low)}, {figure(high)}]")


def effect_with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return ("+" if value and value >= 0.0005 else "") + with_interval(value, low, high)


def gate_text(comparison: Mapping[str, Any], metric: str) -> str:
    gates = [gate for gate in comparison["gates"] if gate["metric"] == metric]
    return "TRIPPED" if any(gate["tripped"] for gate in gates) else "passed" if gates else ""


def labelled_text(labels: Mapping[str, Mapping[str, str]]) -> str:
    names = {"text": "Text", "instances": "Object"}
    said = [
        f"{names[k]} {v['shape']} are model-labelled, by {v['model']}." for k, v in labels.items()
    ]
    if labels.get("instances", {}).get("shape") == "boxes":
        said.append("A box keeps some background: do not pool these results with those of masks.")
    return " ".join(said)


def openings_text(openings: Mapping[str, float]) -> str:
    return ", ".join(f"“{opening}” {share:.0%}" for opening, share in openings.items())
