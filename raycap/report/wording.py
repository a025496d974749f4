"""Numbers as text, alike in the terminal and in the report."""

import itertools
import re
from collections.abc import Iterable, Mapping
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
    return ", ".join(gate["state"] for gate in gates)


def caveats(summary: Mapping[str, Any]) -> list[str]:
    """What a reader must know before trusting a study's figures."""
    names = {"text": "Text", "instances": "Object"}
    said = [
        f"{names[kind]} {made['shape']} are model-labelled, by {made['model']}."
        for kind, made in summary["model_labelled"].items()
    ]
    if summary["object_shape"] == "boxes":
        said.append("A box keeps some background: do not pool these results with those of masks.")
    elif summary["object_shape"] == "mixed":
        said.append("Some objects have only a box. Rows that use one count apart, as “(boxes)”.")
    if count := summary["images"]["assumed_upright"]:
        said.append(
            f"Images with an EXIF turn that their annotations fit both ways: {count:,}. They were "
            "taken upright, as labelling tools show them; if that is wrong, add --exif stored."
        )
    if summary["stopped_early"]:
        said.append("This run stopped on its data, which only the verdicts' intervals allow for.")
    return said + unsupported_text(summary)


def unsupported_text(scores: Mapping[str, Any]) -> list[str]:
    return [f"No {name} score: {why}." for name, why in scores["unsupported"].items()]


def openings_text(openings: Mapping[str, float]) -> str:
    return ", ".join(f"“{opening}” {share:.0%}" for opening, share in openings.items())


def model_text(model: Mapping[str, Any]) -> str:
    return f"{model['name']} at {revision_text(model['revision'])}"


def revision_text(revision: str) -> str:
    """Digests are cut short, and a declared version never is."""
    digests, *version = revision.partition(", version ")
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]+\b", r"\1", digests) + "".join(version)


def short_names(locations: Iterable[str]) -> dict[str, str]:
    """Each location, under as few of its last folders as tell them all apart."""
    distinct = list(dict.fromkeys(locations))
    for depth in itertools.count(1):
        names = ["/".join(location.split("/")[-depth:]) for location in distinct]
        if len(set(names)) == len(names):
            break
    return dict(zip(names, distinct, strict=True))
