"""A resumable job: it finds what its folder lacks, makes those rows, and sums them up."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from raycap.datasets.image_files import stored_order
from raycap.execution.driver import Made, Take, make_rows
from raycap.execution.work import Portion, Steps, WorkUnit
from raycap.runs.backlog import Backlog, find_backlog
from raycap.runs.folder import REPORT, SUMMARY, RunFolder
from raycap.runs.key_set import KeySet
from raycap.runs.lifecycle import RunResult, continuing, refuse_many_failures
from raycap.runs.record import Record
from raycap.schema import FORMAT_VERSION
from raycap.spec import JobSpec

log = logging.getLogger(__name__)


@dataclass
class Job:
    spec: JobSpec
    folder: RunFolder
    record: Record
    steps: Steps
    schema: pa.Schema
    noun: str
    """What its rows are called."""
    units: Sequence[WorkUnit] = ()
    reuse: Sequence[RunFolder] = ()
    first: Callable[[], None] = lambda: None
    """Sees the folder as it was."""
    findings: Callable[[], dict[str, Any]] = dict
    """For the summary."""
    page: Callable[[dict[str, Any], Record], bytes] | None = None

    def run(self) -> RunResult:
        """Fails, once all is written, if too many rows did."""
        summary = self.complete()
        refuse_many_failures(*self.failures(summary), self.folder, summary)
        return RunResult(self.folder.location, summary)

    def complete(self) -> dict[str, Any]:
        with continuing(self.folder, self.record) as stored:
            self._fill(self.find_backlog(stored))
            return self.sum_up()

    def _fill(self, backlog: Backlog) -> None:
        self.record["rows"] = backlog.counts
        if backlog.kept or backlog.reused:
            counts = backlog.kept, backlog.reused, len(backlog.missing)
            log.info("%d rows are stored, %d reused, %d to make", *counts)
        if backlog.missing:
            made = self.make(backlog)
            self.record["rows"]["made"], self.record["captioners"] = made.rows, made.actors

    def make(self, backlog: Backlog, take: Take | None = None) -> Made:
        portions = partial(self.portions, backlog.missing)
        return make_rows(
            self.spec, self.steps, portions, self.folder, self.schema, backlog, self.noun, take
        )

    def find_backlog(self, stored: Record) -> Backlog:
        self.first()
        keys = KeySet.of(row["key"] for unit in self.units for row in unit.rows)
        return find_backlog(self.folder, keys, self.schema, self.reuse)

    def portions(self, missing: Container[str]) -> Iterable[Portion]:
        units = [
            replace(unit, rows=rows)
            for unit in self.units
            if (rows := [row for row in unit.rows if row["key"] in missing])
        ]
        units.sort(key=lambda unit: list(map(stored_order, unit.files)))
        return [lambda _: units]

    def sum_up(self) -> dict[str, Any]:
        rows = self.folder.table(["status", "reason"]).to_pydict()
        reasons = [why for status, why in zip(*rows.values(), strict=True) if status == "error"]
        summary = {
            "format_version": FORMAT_VERSION,
            "rows": {"ok": len(rows["status"]) - len(reasons), "error": len(reasons)},
            "errors": dict(Counter(reasons).most_common(20)),
            **self.findings(),
        }
        self.folder.write_json(SUMMARY, summary)
        if self.page:
            self.folder.write(REPORT, self.page(summary, self.record))
        return summary

    def failures(self, summary: dict[str, Any]) -> tuple[int, int, str]:
        """How many, of how many, of what."""
        return summary["rows"]["error"], sum(summary["rows"].values()), self.noun
