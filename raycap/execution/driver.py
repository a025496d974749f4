"""Drives the graph until every missing row is committed."""

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import pyarrow as pa

from raycap.errors import RaycapError
from raycap.execution import monitoring
from raycap.execution.cluster import is_embedded, ray_session
from raycap.execution.work import Steps, WorkUnit
from raycap.progress import progress
from raycap.runs.actor_log import ActorLog
from raycap.runs.backlog import Backlog
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import MAX_FAILED_SHARE
from raycap.spec import ComputeSpec

log = logging.getLogger(__name__)

# Failures in a row are an outage, and not the images' fault, once they are more than a job may
# lose. That is between these numbers of images.
MIN_OUTAGE, MAX_OUTAGE = 50, 1000
MAX_FRUITLESS_PASSES = 2


def make_rows(
    spec: ComputeSpec,
    steps: Steps,
    units: Callable[[], Iterable[WorkUnit]],
    folder: RunFolder,
    schema: pa.Schema,
    backlog: Backlog,
    noun: str,
) -> list[dict[str, Any]]:
    """`units` gives the work for the keys that are still missing. Returns where the model ran."""
    from raycap.execution.graph import Graph, GraphLost  # a finished job needs no Ray

    missing, stored = backlog.missing, backlog.kept + backlog.reused
    outage = _Outage(backlog.failed_before, len(missing) + stored)
    if embedded := is_embedded(spec.address):
        steps.download()
    with (
        ActorLog(folder) as actor_log,
        ray_session(spec.address, spec.packages),
        Committer(folder, schema, missing) as committer,
        progress(len(missing), noun) as advance,
        monitoring.job(missing, stored) as count,
    ):
        graph = Graph(spec, steps, embedded, actor_log.add)
        fruitless = 0
        while before := len(missing):
            loss = RaycapError(f"{before} rows never arrived")
            try:
                with closing(graph.run(steps.packets(units()))) as done:
                    for packet in done:
                        count(new := committer.add(row for unit in packet for row in unit.rows))
                        advance(len(new))
                        outage.check(packet)
            except GraphLost as error:
                loss = error
                log.warning("%s; starting the graph again", error)
            fruitless = fruitless + 1 if len(missing) == before else 0
            if fruitless == MAX_FRUITLESS_PASSES:
                raise loss
        return graph.model_actors()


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
