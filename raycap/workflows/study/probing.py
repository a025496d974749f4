"""Captions a few images again, to see whether stored captions are still those of the model."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from raycap.ablation.names import NOISE
from raycap.captioners.engine import Engine
from raycap.errors import InputError
from raycap.execution.cluster import is_embedded, ray_session
from raycap.execution.work import WorkUnit
from raycap.metrics.scoring import changed
from raycap.runs.actor_log import ActorLog
from raycap.runs.folder import RECORD, RESULTS, SUPERSEDED, RunFolder
from raycap.runs.interrupts import sigterm_as_interrupt
from raycap.runs.key_set import KeySet, as_bytes
from raycap.runs.lifecycle import continued_record
from raycap.runs.record import Record
from raycap.seeding import digest
from raycap.workflows.study.analysis.drift import has_drifted
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import IMAGE_KEY_LENGTH, Plan
from raycap.workflows.study.resuming import Screen
from raycap.workflows.study.steps import study_steps, study_units

log = logging.getLogger(__name__)

SAMPLE = 24
# Where any differs, the sample is captioned about this many times over, in other batches.
REPEATED_CAPTIONS, MIN_REPEATS, MAX_REPEATS = 72, 3, 8
FAILED = "(the model failed)"


@dataclass
class Stored:
    """What one folder has for a plan."""

    unstored: KeySet
    originals: dict[str, str] = field(default_factory=dict)
    """A sample of them, by image key."""
    noise: list[bool] = field(default_factory=list)
    """Whether each `noise` control changed its caption."""

    @classmethod
    def of(cls, folder: RunFolder, spec: RunSpec, plan: Plan, screen: Screen) -> Stored:
        found = cls(plan.keys.copy())
        # Each folder has a sample of its own, so that night by night every image gets its turn.
        draw = partial(digest, spec.seed, spec.out.rpartition("/")[2])
        for kind in (SUPERSEDED, RESULTS):
            for _, shard in folder.shards(kind):
                rows = shard.filter(screen(shard))
                if kind == RESULTS:
                    is_done = ~rows["retry"].fill_null(False).to_numpy()
                    found.unstored.take(as_bytes(rows["key"]), is_done)
                for row in rows.select(["key", "original", "ablation", "changed"]).to_pylist():
                    if row["original"] is not None:
                        found.originals[row["key"][:IMAGE_KEY_LENGTH]] = row["original"]
                    if row["ablation"] == NOISE.name and row["changed"] is not None:
                        found.noise.append(row["changed"])
                sample = sorted(found.originals, key=draw)[:SAMPLE]
                found.originals = {key: found.originals[key] for key in sample}
        return found


@dataclass
class Probe:
    spec: RunSpec
    engine: Engine
    plan: Plan
    screen: Screen
    record: Record
    _is_complete: bool = False

    def before_resuming(self, folder: RunFolder, suffice: Callable[[KeySet], bool]) -> None:
        """Refuses to add one model's captions to another's. The run is then left as it was."""
        earlier = continued_record(folder, self.record)
        if not (earlier and self._may_differ(earlier)):
            return
        stored = Stored.of(folder, self.spec, self.plan, self.screen)
        if suffice(stored.unstored):
            log.info("Nothing is left to caption, so the model is not asked whether it has changed")
            self.record["captioning_code"] = earlier.get("captioning_code")
            self._is_complete = True
            return
        with sigterm_as_interrupt(), folder.writing(), ActorLog(folder) as actor_log:
            change = _change(self.spec, self.engine, self.plan, stored, actor_log.add)
        if change:
            cause = "put the old model back"
            if not self.engine.is_opaque:
                cause = f"install the versions in its {RECORD}"
            raise InputError(
                f"{folder.location} holds the captions of another model ({change}); choose a new "
                f"--out, or {cause} to go on"
            )

    def still_valid(self, reuse: Sequence[RunFolder], folder: RunFolder) -> list[RunFolder]:
        """Those of the runs whose captions this model would still give."""
        valid, changes = [], []
        for run in () if self._is_complete else reuse:
            change = None
            if self._may_differ(run.stored_record()):
                stored = Stored.of(run, self.spec, self.plan, self.screen)
                with ActorLog(folder) as actor_log:
                    change = _change(self.spec, self.engine, self.plan, stored, actor_log.add)
            if change:
                log.warning("Nothing is reused from %s: %s", run.location, change)
                changes.append(change)
            else:
                valid.append(run)
        if changes and not valid:
            self.record["model_changed"] = changes[0]
        return valid

    def _may_differ(self, earlier: Record) -> bool:
        """Weights speak for themselves, as long as the same code runs them."""
        is_other_code = earlier.get("captioning_code") != self.record["captioning_code"]
        return self.engine.is_opaque or is_other_code


def _change(
    spec: RunSpec, engine: Engine, plan: Plan, stored: Stored, on_log: Callable[[list[str]], None]
) -> str | None:
    """How the model now differs from the one that made `stored`, if by more than its noise."""
    from raycap.execution.graph import Graph, GraphLost

    if not (sample := list(stored.originals)):
        return None
    log.info("Captioning %d images again, to check that the model is the same", len(sample))
    image_of = dict(zip(sample, plan.images.take(plan.ranks_of(pa.array(sample))), strict=True))
    steps = study_steps(spec.updated(save_variants=False), engine, None)
    fresh: dict[str, list[str]] = defaultdict(list)

    def caption(graph: Any, rounds: Iterable[int]) -> None:
        work: list[WorkUnit] = []
        for number in rounds:
            units = [
                unit
                for key in sample
                for unit in study_units(image_of[key], {f"{key} {number}": None}, None, engine)
            ]
            for unit in units[:: max(1, len(units) // (number + 1))]:
                unit.starts_packet = True
            work += units
        with closing(graph.run([lambda _: work])) as done:
            for row in (unit.rows[0] for packet in done for unit in packet):
                if row["status"] != "error" or f"{steps.name} " in row["reason"]:
                    fresh[row["key"][:IMAGE_KEY_LENGTH]].append(row.get("original", FAILED))

    def differing() -> list[str]:
        return [
            key for key in sample if fresh[key] and changed(stored.originals[key], fresh[key][0])
        ]

    if embedded := is_embedded(spec.address):
        steps.download()
    with ray_session(spec.address, spec.packages):
        graph = Graph(spec, steps, embedded, on_log)
        try:
            caption(graph, [0])
        except GraphLost as loss:
            log.warning("%s; starting the graph again", loss)
            caption(graph, [0])
        if not differing():
            return None
        repeats = min(MAX_REPEATS, max(MIN_REPEATS, REPEATED_CAPTIONS // len(sample)))
        caption(graph, range(1, 1 + repeats))
    seen = [key for key in sample if fresh[key]]
    noise = 0.0
    if spec.precision == "fast":
        noise = (sum(stored.noise) + 1) / (len(stored.noise) + 3)
    if not has_drifted(
        [stored.originals[key] for key in seen], [fresh[key] for key in seen], noise
    ):
        return None
    example = differing()[0]
    return (
        f"{len(differing())} of {len(seen)} sampled images now get another caption, such as "
        f"{fresh[example][0]!r:.80} for {stored.originals[example]!r:.80}"
    )
