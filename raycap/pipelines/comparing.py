"""`raycap compare`: is the new run worse than the base?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raycap import storage
from raycap.analysis.comparison import compare_outcomes
from raycap.analysis.measures import Outcome
from raycap.report import ci
from raycap.report.comparison import comparison_page
from raycap.report.verdict_table import comparison_section, headline
from raycap.runs.folder import RunFolder, json_bytes
from raycap.spec import Gate, SpecSource, load_gates
from raycap.storage.outputs import is_our_json, is_our_page, output_folder, refuse_foreign

Path = str | os.PathLike[str]
DATA, PAGE = "compare.json", "compare.html"


@dataclass(frozen=True)
class Compared:
    summary: dict[str, Any]
    report: str

    @property
    def passed(self) -> bool:
        return self.summary["passed"]


def compare(
    base: Path, new: Path, *, gates: SpecSource | Sequence[Any] = None, out: Path | None = None
) -> Compared:
    """`gates` is a job spec that has them, or a list of them. A tripped gate raises nothing."""
    return compare_runs(base, new, load_gates(gates), out)


def compare_runs(
    base: Path, new: Path, gates: Sequence[Gate] | None, out: Path | None, baselines: int = 1
) -> Compared:
    runs = {"base": RunFolder.open(base), "new": RunFolder.open(new)}
    for run in runs.values():
        run.finished_study()
    names = [run.location.rpartition("/")[2] for run in runs.values()]
    folder = output_folder(out) if out else runs["new"].path("comparisons", names[0])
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
