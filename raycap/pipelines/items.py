"""Runs any job of items to its end, resuming what its folder holds."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raycap.pipelines.execution import make_rows
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.resuming import continuing, refuse_many_failures
from raycap.runs.backlog import find_backlog
from raycap.runs.folder import RECORD, SUMMARY, RunFolder
from raycap.runs.record import new_record, now
from raycap.schema import FORMAT_VERSION
from raycap.spec import JobSpec
from raycap.tasks.items import Item, item_packets
from raycap.tasks.work import Steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ItemJob:
    kind: str
    model: dict[str, Any]
    """All that decides a row beside its own inputs. A folder holds the rows of only one."""
    items: Sequence[Item]
    steps: Steps
    schema: pa.Schema
    unit: str
    items_per_packet: int


def run_items(
    job: ItemJob,
    spec: JobSpec,
    folder: RunFolder,
    sum_up: Callable[[], dict[str, Any]] = dict,
    reuse: Sequence[str] = (),
    then: Callable[[dict[str, Any]], None] = lambda _: None,
    first: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Returns the summary. `sum_up` adds to it, and `then` is given it; both may write files.

    `first` sees the folder as it was.
    """
    record = new_record(job.kind, spec=spec.model_dump(mode="json"), model=job.model)
    earlier = [RunFolder(location) for location in reuse]
    with continuing(folder, record):
        first()
        keys = (row["key"] for item in job.items for row in item.rows)
        backlog = find_backlog(folder, keys, job.schema, earlier)
        record["rows"] = backlog.counts
        if missing := backlog.missing:
            log.info("%s: %d %s to do, %d stored", job.kind, len(missing), job.unit, backlog.kept)
            make_rows(
                spec,
                job.steps,
                lambda: item_packets(job.items, missing, job.items_per_packet),
                folder,
                job.schema,
                backlog,
                unit=job.unit,
            )
        rows = folder.table(["status", "reason"]).to_pydict()
        reasons = [why for status, why in zip(*rows.values(), strict=True) if status == "error"]
        summary = {
            "format_version": FORMAT_VERSION,
            "rows": {"ok": len(rows["status"]) - len(reasons), "error": len(reasons)},
            "errors": dict(Counter(reasons).most_common(20)),
            **sum_up(),
        }
        folder.write_json(SUMMARY, summary)
        then(summary)
        folder.write_json(RECORD, record | {"state": "finished", "finished": now()})
    return summary


def judged(job: ItemJob, folder: RunFolder, summary: dict[str, Any]) -> RunResult:
    rows = summary["rows"]
    refuse_many_failures(rows["error"], sum(rows.values()), job.unit, folder, summary)
    return RunResult(folder.location, summary)
