"""`raycap compare`: is the new run worse than the base?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raycap import storage
from raycap.analysis.comparison import compare_outcomes
from raycap.analysis.measures import Outcome
from raycap.report.comparison import comparison_page
from raycap.runs.folder import RunFolder, json_bytes
from raycap.spec import SpecSource, load_gates
from raycap.storage.outputs import is_our_json, is_our_page, output_folder, refuse_foreign

Path = str | os.PathLike[str]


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
    asked = load_gates(gates)
    runs = {"base": RunFolder.open(base), "new": RunFolder.open(new)}
    for run in runs.values():
        run.finished_study()
    base_name = runs["base"].location.rpartition("/")[2]
    folder = output_folder(out) if out else runs["new"].path("comparisons", base_name)
    refuse_foreign(folder, {"compare.json": is_our_json, "compare.html": is_our_page})
    outcomes = {side: Outcome.of(run) for side, run in runs.items()}
    found = compare_outcomes(outcomes["base"], outcomes["new"], asked)
    for side, run in runs.items():
        found[side] = {"location": run.location, "model": outcomes[side].record.get("model")}
    page = comparison_page(found, outcomes["new"].record["spec"].get("images"))
    storage.write(storage.join(folder, "compare.json"), json_bytes(found))
    storage.write(report := storage.join(folder, "compare.html"), page)
    return Compared(found, report)
