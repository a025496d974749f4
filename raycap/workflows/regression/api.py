"""`raycap compare`: is the new run worse than the base?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raycap import storage
from raycap.options import takes
from raycap.runs.folder import RunFolder, json_bytes
from raycap.spec import Gate
from raycap.storage.outputs import is_our_json, is_our_page, refuse_foreign
from raycap.workflows.regression.analysis.comparison import compare_outcomes
from raycap.workflows.regression.analysis.measures import Outcome
from raycap.workflows.regression.options import CompareSpec
from raycap.workflows.regression.report import ci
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
    return compare_runs(spec.base, spec.new, spec.gates, spec.out)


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
