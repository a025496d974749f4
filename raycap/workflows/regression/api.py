"""`raycap compare`: is the new run worse than the base, or how do several runs differ?"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raycap import storage
from raycap.errors import InputError
from raycap.options import takes
from raycap.runs.folder import RunFolder, json_bytes
from raycap.spec import Gate
from raycap.storage.outputs import is_our_json, is_our_page, refuse_foreign
from raycap.workflows.regression.analysis.comparison import compare_outcomes
from raycap.workflows.regression.analysis.many import compare_many
from raycap.workflows.regression.analysis.measures import Outcome
from raycap.workflows.regression.options import CompareSpec
from raycap.workflows.regression.report import ci, many
from raycap.workflows.regression.report.comparison import comparison_page
from raycap.workflows.regression.report.verdict_table import comparison_section, headline

DATA, PAGE = "compare.json", "compare.html"


@dataclass(frozen=True)
class Compared:
    summary: dict[str, Any]
    report: str

    @property
    def passed(self) -> bool:
        return self.summary["passed"]


@takes(CompareSpec)
def compare(spec: CompareSpec) -> Compared:
    """`gates` is a job spec that has them, or a list of them. A tripped gate raises nothing."""
    if not spec.more:
        return compare_runs(spec.base, spec.new, spec.gates, spec.out)
    runs = _named([spec.base, spec.new, *spec.more])
    first, *_, last = runs.values()
    default = f"{first.rpartition('/')[2]}-and-{len(runs) - 1}-more"
    folder = spec.out or storage.join(last, "comparisons", default)
    refuse_foreign(folder, {DATA: is_our_json, PAGE: is_our_page, **ci.IS_OURS, **many.IS_OURS})
    outcomes = outcomes_of(runs)
    found, base = table_of(runs, outcomes), next(iter(outcomes.values()))
    # Several models are not a before and an after, so only gates that are asked for apply.
    gated = {
        name: compare_outcomes(base, outcome, spec.gates, len(runs) - 1)
        for name, outcome in list(outcomes.items())[1:]
        if spec.gates
    }
    reasons = [f"{name}: {reason}" for name, its in gated.items() for reason in its["reasons"]]
    found |= {"passed": not reasons, "reasons": reasons}
    files = many.files_of(found, PAGE) | {DATA: json_bytes(found)}
    files[ci.MARKDOWN] = ci.markdown_tables([*many.notes(found), *reasons], many.tables_of(found))
    files[ci.JUNIT] = ci.junit(default, [comparison_section(its, n) for n, its in gated.items()])
    for name, content in files.items():
        storage.write(storage.join(folder, name), content)
    return Compared(found, storage.join(folder, PAGE))


def _named(locations: Sequence[str]) -> dict[str, str]:
    """Each by as few of its last folders as tell it from the others."""
    if len(set(locations)) < len(locations):
        raise InputError(f"{max(locations, key=locations.count)}: it is given twice")
    for depth in itertools.count(1):
        names = ["/".join(location.split("/")[-depth:]) for location in locations]
        if len(set(names)) == len(names):
            break
    return dict(zip(names, locations, strict=True))


def outcomes_of(runs: Mapping[str, str]) -> dict[str, Outcome]:
    folders = {name: RunFolder.open(location) for name, location in runs.items()}
    for folder in folders.values():
        folder.finished_study()
    return {name: Outcome.of(folder) for name, folder in folders.items()}


def table_of(runs: Mapping[str, str], outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    for run in (found := compare_many(outcomes))["runs"]:
        run |= {"location": runs[run["name"]], "model": outcomes[run["name"]].record.get("model")}
    return found


def compare_runs(
    base: str, new: str, gates: Sequence[Gate] | None, out: str | None, baselines: int = 1
) -> Compared:
    runs = {"base": RunFolder.open(base), "new": RunFolder.open(new)}
    for run in runs.values():
        run.finished_study()
    names = [run.location.rpartition("/")[2] for run in runs.values()]
    folder = out or runs["new"].path("comparisons", names[0])
    refuse_foreign(folder, {DATA: is_our_json, PAGE: is_our_page, **ci.IS_OURS})

    outcomes = {side: Outcome.of(run) for side, run in runs.items()}
    found = compare_outcomes(outcomes["base"], outcomes["new"], gates, baselines)
    for side, run in runs.items():
        found[side] = {"location": run.location, "model": outcomes[side].record.get("model")}
    sections, subject = [comparison_section(found)], f"{names[1]} against {names[0]}"
    files = {
        DATA: json_bytes(found),
        PAGE: comparison_page(found, outcomes["new"].record["spec"].get("images")),
        ci.MARKDOWN: ci.markdown(headline(found), [subject], sections, {}),
        ci.JUNIT: ci.junit(subject, sections),
    }
    for name, content in files.items():
        storage.write(storage.join(folder, name), content)
    return Compared(found, storage.join(folder, PAGE))
