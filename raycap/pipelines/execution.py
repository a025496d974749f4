"""Drives the graph until every missing row is committed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from raycap.errors import RaycapError
from raycap.pipelines import monitoring
from raycap.pipelines.cluster import is_embedded, ray_session
from raycap.progress import progress
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from raycap.schema import Row
from raycap.spec import ComputeSpec
from raycap.tasks.work import Steps, Work

log = logging.getLogger(__name__)

# So many passing failures in a row are not the images' fault.
MAX_FAILURES_IN_A_ROW = 50
MAX_FRUITLESS_PASSES = 2


def make_rows(
    spec: ComputeSpec,
    steps: Steps,
    packets: Callable[[], Iterable[list[Any]]],
    folder: RunFolder,
    schema: pa.Schema,
    missing: set[str],
    *,
    unit: str,
    reused: int = 0,
) -> list[dict[str, Any]]:
    """`packets` gives the work for the keys still in `missing`. Returns where the model ran."""
    from raycap.pipelines.graph import Graph, GraphLost  # a finished job needs no Ray

    if embedded := is_embedded(spec.address):
        steps.download()
    with (
        ray_session(spec.address, spec.packages),
        Committer(folder, schema, missing) as committer,
        progress(len(missing), unit) as advance,
        monitoring.job(missing, reused) as count,
    ):
        graph = Graph(spec, steps, embedded)
        fruitless = 0
        while before := len(missing):
            loss = RaycapError(f"{before} rows never arrived")
            try:
                with closing(graph.run(packets())) as done:
                    for rows in _stop_on_outage(done):
                        count(new := committer.add(rows))
                        advance(len(new))
            except GraphLost as error:
                loss = error
                log.warning("%s; starting the graph again", error)
            fruitless = fruitless + 1 if len(missing) == before else 0
            if fruitless == MAX_FRUITLESS_PASSES:
                raise loss
        return graph.model_actors()


def _stop_on_outage(done: Iterable[list[Work]]) -> Iterator[list[Row]]:
    failures = 0
    for packet in done:
        yield [row for job in packet for row in job.rows]
        for job in packet:
            failures = failures + 1 if job.rows[0]["retry"] else 0
        if failures >= MAX_FAILURES_IN_A_ROW:
            reason = packet[-1].rows[0]["reason"]
            raise RaycapError(f"stopped after {failures} images in a row failed: {reason}")
