"""Drives the graph until every missing row is committed."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from raycap.errors import RaycapError
from raycap.metrics.scoring import Scorer
from raycap.models.engine import Engine
from raycap.pipelines.cluster import is_embedded, ray_session
from raycap.progress import progress
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from raycap.schema import Row
from raycap.spec import RunSpec
from raycap.tasks.job import Job, packets
from raycap.tasks.plan import Plan
from raycap.tasks.rescoring import scored_schema
from raycap.tasks.resume import Backlog

log = logging.getLogger(__name__)

# So many passing failures in a row are not the images' fault.
MAX_FAILURES_IN_A_ROW = 50
MAX_FRUITLESS_PASSES = 2


def make_rows(
    spec: RunSpec, engine: Engine, scorer: Scorer, folder: RunFolder, plan: Plan, backlog: Backlog
) -> list[dict[str, Any]]:
    """Returns where the captioners ran."""
    if embedded := is_embedded(spec.address):
        log.info("Fetching and loading %s", engine.settings.model)
        engine.download()
    missing, sizes = backlog.missing, (engine.tiles_per_image, engine.tiles_per_packet)
    with (
        ray_session(spec.address),
        Committer(folder, scored_schema(scorer), missing) as committer,
        progress(len(missing), "variants") as advance,
    ):
        from raycap.pipelines.graph import GraphLost, StudyGraph  # a finished run needs no Ray

        graph = StudyGraph(spec, engine, scorer, embedded)
        fruitless = 0
        while before := len(missing):
            loss = RaycapError(f"{before} rows never arrived")
            try:
                with closing(graph.run(packets(plan, missing, backlog.known, *sizes))) as done:
                    for rows in _stop_on_outage(done):
                        advance(len(committer.add(rows)))
            except GraphLost as error:
                loss = error
                log.warning("%s; starting the graph again", error)
            fruitless = fruitless + 1 if len(missing) == before else 0
            if fruitless == MAX_FRUITLESS_PASSES:
                raise loss
        return graph.captioners()


def _stop_on_outage(done: Iterable[list[Job]]) -> Iterator[list[Row]]:
    failures = 0
    for packet in done:
        yield [row for job in packet for row in job.rows]
        for job in packet:
            failures = failures + 1 if job.rows[0]["retry"] else 0
        if failures >= MAX_FAILURES_IN_A_ROW:
            reason = packet[-1].rows[0]["reason"]
            raise RaycapError(f"stopped after {failures} images in a row failed: {reason}")
