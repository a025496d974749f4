"""The last step of a job that made rows: summary, report, and then the mark of completion."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raycap import storage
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
        return pa.concat_tables(shard for _, shard in RunFolder(self.out).shards()).to_pandas()


def is_finished(stored: Record, asked: Record) -> bool:
    """Whether the stored summary and report already answer this request, given the same rows."""
    same = all(stored.get(name) == asked[name] for name in ("spec", "problems", "versions"))
    return same and stored["state"] == "finished" and not asked["spec"]["priors"]


def finish(folder: RunFolder, record: Record, *, keep_summary: bool = False) -> RunResult:
    record = record | {"state": "finished", "finished": now()}
    summary = folder.read_json(SUMMARY) if keep_summary else None
    if summary is None:
        from raycap.analysis.summary import summarize

        summary = summarize(folder, record)
        folder.write_json(SUMMARY, summary)
    folder.write_json(RECORD, record)
    return RunResult(folder.location, summary)
