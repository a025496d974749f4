"""The last step of a job that made rows: summary, report, and then the mark of completion."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raycap import storage
from raycap.errors import InputError
from raycap.runs.folder import RECORD, REPORT, SUMMARY, RunFolder
from raycap.runs.record import Record, now

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunResult:
    out: str
    summary: dict[str, Any]

    @property
    def report(self) -> str:
        return storage.join(self.out, REPORT)

    def rows(self) -> pd.DataFrame:
        """Reads the whole result table."""
        return RunFolder(self.out).table().to_pandas()


def is_finished(stored: Record, asked: Record) -> bool:
    """Whether the stored summary and report already answer this request, given the same rows."""
    deciding = ("spec", "problems", "annotations", "versions", "metrics", "object_shape")
    same = all(stored.get(name) == asked[name] for name in deciding)
    return same and stored["state"] == "finished" and not asked["spec"]["priors"]


def finish(folder: RunFolder, record: Record, *, keep_summary: bool = False) -> RunResult:
    record = record | {"state": "finished", "finished": now()}
    has_report = keep_summary and storage.read_if_present(folder.path(REPORT))
    summary = (has_report and folder.read_json(SUMMARY)) or _sum_up(folder, record)
    folder.write_json(RECORD, record)
    return RunResult(folder.location, summary)


def write_report(
    run: str | os.PathLike[str], *, priors: str | os.PathLike[str] | None = None
) -> RunResult:
    """Writes a run's summary.json and report.html again, from its stored rows."""
    folder = RunFolder.open(run)
    with folder.writing():
        record = folder.study_record()
        if priors:
            record["spec"]["priors"] = storage.absolute(priors)
        summary = _sum_up(folder, record)
        folder.write_json(RECORD, record)
    return RunResult(folder.location, summary)


def _sum_up(folder: RunFolder, record: Record) -> dict[str, Any]:
    from raycap.analysis.summary import summarize
    from raycap.report.study import study_page

    if not folder.shard_names():
        raise InputError(f"{folder.location}: the run has stored nothing yet")
    summary = summarize(folder, record)
    folder.write_json(SUMMARY, summary)
    folder.write(REPORT, study_page(folder, record, summary))
    return summary
