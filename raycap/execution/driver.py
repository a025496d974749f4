"""Drives the graph until every missing row is committed."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa

from raycap.errors import RaycapError
from raycap.execution import monitoring
from raycap.execution.cluster import is_embedded, ray_session
from raycap.execution.work import Portion, Steps, WorkUnit
from raycap.progress import progress
from raycap.runs.actor_log import ActorLog
from raycap.runs.backlog import Backlog
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import MAX_FAILED_SHARE
from raycap.schema import Row
from raycap.spec import ComputeSpec

log = logging.getLogger(__name__)

# Failures in a row are an outage, and not the images' fault, once they are more than a job may
# lose. That is between these numbers of images.
MIN_OUTAGE, MAX_OUTAGE = 50, 1000
MAX_FRUITLESS_PASSES = 2

Commit = Callable[[Iterable[Row]], list[Row]]
Take = Callable[[Iterable[Row], Commit], bool]
"""Commits what it will of a packet's rows. False asks for a new graph, on the work left."""


class Made(NamedTuple):
    actors: list[dict[str, Any]]
    """Where the model ran."""
    rows: int
    start_s: float
    seconds_per_row: float


def _take_all(rows: Iterable[Row], commit: Commit) -> bool:
    commit(rows)
    return True


def make_rows(
    spec: ComputeSpec,
    steps: Steps,
    portions: Callable[[], Iterable[Portion]],
    folder: RunFolder,
    schema: pa.Schema,
    backlog: Backlog,
    noun: str,
    take: Take | None = None,
) -> Made:
    """`portions` gives the work for the keys that are still missing, which `take` may add to."""
    missing, stored = backlog.missing, backlog.kept + backlog.reused
    total, began = backlog.most or len(missing), time.monotonic()
    outage = _Outage(backlog.failed_before, total + stored)
    arrivals: list[tuple[float, int]] = []  # the first and the last: seconds, and rows by then

    def commit(rows: Iterable[Row]) -> list[Row]:
        count(new := committer.add(rows))
        advance(len(new))
        arrivals[1:] = [(time.monotonic() - began, made() + len(new))]
        return new

    def made() -> int:
        return arrivals[-1][1] if arrivals else 0

    if embedded := is_embedded(spec.address):
        steps.download()
    with (
        progress(total, f"{noun} at most" if take else noun) as advance,
        ActorLog(folder) as actor_log,
        ray_session(spec.address, spec.packages),
        Committer(folder, schema, missing) as committer,
        monitoring.job(missing, stored) as count,
    ):
        from raycap.execution.graph import Graph, GraphLost  # a finished job needs no Ray

        graph = Graph(spec, steps, embedded, actor_log.add)
        fruitless = 0
        while missing:
            before, loss = made(), RaycapError(f"{len(missing)} rows never arrived")
            try:
                with closing(graph.run(portions())) as done:
                    for packet in done:
                        rows = (row for unit in packet for row in unit.rows)
                        goes_on = (take or _take_all)(rows, commit)
                        outage.check(packet)
                        if not goes_on:
                            break
            except GraphLost as error:
                loss = error
                log.warning("%s; starting the graph again", error)
            fruitless = fruitless + 1 if made() == before else 0
            if fruitless == MAX_FRUITLESS_PASSES:
                raise loss
        (first_s, first), (last_s, last) = arrivals[0], arrivals[-1]
        pace = (last_s - first_s) / (last - first) if last > 2 * first else last_s / last
        return Made(graph.model_actors(), last, max(0, last_s - last * pace), pace)


class _Outage:
    def __init__(self, failed_before: set[str], total_rows: int) -> None:
        self._failed_before, self._tolerated_rows = failed_before, MAX_FAILED_SHARE * total_rows
        self._images = self._rows = 0
        self._reason = ""

    def check(self, packet: Iterable[WorkUnit]) -> None:
        for unit in packet:
            if not unit.rows[0]["retry"]:
                self._images = self._rows = 0
            elif unit.id not in self._failed_before:  # a repeat takes all of those in a row
                self._images, self._rows = self._images + 1, self._rows + len(unit.rows)
                self._reason = unit.rows[0]["reason"]
        is_too_many = self._images >= MIN_OUTAGE and self._rows > self._tolerated_rows
        if is_too_many or self._images >= MAX_OUTAGE:
            raise RaycapError(
                f"stopped after {self._images} images in a row failed: {self._reason}"
            )
