"""The study as a job: planned rows, captions that are paid for once, a summary and a report."""

import logging
from collections.abc import Container, Iterable, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from raycap import storage
from raycap.captioners.engine import Engine, captioning_code
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError
from raycap.execution.cluster import release_ray
from raycap.execution.driver import Commit, Made, Take
from raycap.execution.job import Job
from raycap.execution.work import Portion
from raycap.memory import release_unused
from raycap.metrics.scoring import Scorer
from raycap.runs.backlog import Backlog
from raycap.runs.folder import MANIFEST_FILE, REPORT, SUMMARY, RunFolder
from raycap.runs.key_set import KeySet, as_bytes
from raycap.runs.record import Record, new_record
from raycap.schema import Row
from raycap.seeding import digest
from raycap.workflows.study.analysis.slices import slice_labels
from raycap.workflows.study.cost import captions_for, remember_pace
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import Plan
from raycap.workflows.study.probing import Probe
from raycap.workflows.study.readability import check_readability
from raycap.workflows.study.reporting import sum_up
from raycap.workflows.study.rescoring import scored_schema
from raycap.workflows.study.resuming import Screen, reconcile
from raycap.workflows.study.steps import study_portions, study_steps
from raycap.workflows.study.stopping import Stopping
from raycap.workflows.study.variant_files import save_missing_variants

log = logging.getLogger(__name__)

DECIDING = ("spec", "problems", "annotations", "versions", "metrics", "object_shape", "plugins")
ANNOTATIONS = ("references", "categories", "boxes", "columns")


def study_record(spec: RunSpec, engine: Engine, **details: Any) -> Record:
    model = {"name": engine.settings.model, **engine.identity}
    return new_record("run", spec.updated(prompt=engine.settings.prompt), model=model, **details)


class StudyJob(Job):
    spec: RunSpec

    def __init__(
        self,
        spec: RunSpec,
        engine: Engine,
        metrics: Sequence[str],
        earlier: Sequence[str],
        reuse: Sequence[RunFolder],
    ) -> None:
        self._earlier, self._is_unchanged = earlier, False
        self.plan = Plan(
            spec, manifest := build_manifest(spec), fingerprint := digest(engine.identity)
        )
        if not engine.takes_prompts and any(manifest.images.values("prompt")):
            raise InputError(f"{spec.groups}: it has prompts, and model {spec.model} takes none")
        release_unused()
        slice_labels(manifest.images, spec.by)  # so that a wrong column stops the run now
        self._scorer = Scorer(metrics, manifest.images.values("references"))
        self._overview = self.plan.overview()
        record = study_record(
            spec,
            engine,
            image_backend="pil",
            fingerprint=fingerprint,
            captioning_code=captioning_code(),
            ablations=list(self._overview["variants"]),
            metrics=self._scorer.signatures,
            images=len(manifest.images),
            categories=manifest.categories,
            labels=manifest.labels,
            object_shape=manifest.object_shape,
            problems=self._overview["problems"],
            annotations=manifest.images.digest(ANNOTATIONS),
        )
        steps, schema = study_steps(spec, engine, self._scorer), scored_schema(self._scorer)
        super().__init__(spec, RunFolder(spec.out), record, steps, schema, "variants", reuse=reuse)
        screen = Screen(self.plan, spec.images, spec.exif)
        self._probe = Probe(spec, engine, self.plan, screen, record)
        self._stopping = None
        if spec.until_decided:
            kind = {"is_opaque": engine.is_opaque, "is_exact": spec.precision == "exact"}
            if (stopping := Stopping(self.plan, record, schema, **kind)).has_questions:
                self._stopping = stopping
            else:
                log.warning("No verdict can be decided by these images, so all are taken")

    def complete(self) -> dict[str, Any]:
        for problem, count in self._overview["problems"].items():
            log.warning("%s: %d", problem, count)
        self._probe.before_resuming(self.folder, self._wants_only)
        return super().complete()

    def _wants_only(self, unstored: KeySet) -> bool:
        """Whether no row is to be made beside the stored ones."""
        if not self._stopping:
            return not unstored
        self._stopping.begin(
            shard.filter(np.r_[~unstored.held, False][unstored.places(as_bytes(shard["key"]))])
            for _, shard in self.folder.shards()
        )
        return not self._stopping.missing

    def make(self, backlog: Backlog, take: Take | None = None) -> Made:
        if self._stopping:
            return super().make(backlog, self._take)
        missing = cast(KeySet, backlog.missing).held
        captions = captions_for(self.plan, missing, self._originals.is_known)
        remember_pace(self.spec, made := super().make(backlog), captions)
        return made

    def _take(self, rows: Iterable[Row], commit: Commit) -> bool:
        assert self._stopping
        self._originals.note(pa.Table.from_pylist(rows := list(rows), self.schema))
        return self._stopping.take(rows, commit)

    def find_backlog(self, stored: Record) -> Backlog:
        folder, screen = self.folder, self._probe.screen
        reuse = self._probe.still_valid(self.reuse, folder)
        backlog, self._originals = reconcile(folder, self.plan, screen, self._scorer, reuse)
        if self._stopping:
            self._stopping.begin(shard for _, shard in folder.shards())
            backlog.most, backlog.missing = len(backlog.missing), self._stopping.missing
            self.record["stops"] = self._stopping.stops
        self._is_unchanged = not (backlog.missing or backlog.changed) and self._answers(stored)
        if not (self._is_unchanged and storage.exists(folder.path(MANIFEST_FILE))):
            folder.write_manifest(self.plan.images.table)
        groups = ", ".join(f"{group} {n:,}" for group, n in self._overview["groups"].items())
        log.info("%s images (%s)", f"{self._overview['images']:,}", groups)
        if unused := [name for name, count in self._overview["variants"].items() if not count]:
            log.warning("No image has the region of: %.300s", ", ".join(unused))
        if count := backlog.superseded:
            log.warning("%d rows no longer fit the inputs, and moved to superseded/", count)
        return backlog

    def portions(self, missing: Container[str]) -> Iterable[Portion]:
        if not self._stopping:
            marked, looks = cast(KeySet, missing).held, None
        else:
            marked, looks = self._stopping.work_ahead(), self._stopping.sizes
        return study_portions(self.plan, marked, self._originals, looks)

    def sum_up(self) -> dict[str, Any]:
        if self.spec.ocr:
            taken = max(
                (look["images"] for look in self.record.get("stops", {}).values()), default=None
            )
            check_readability(
                self.spec, self.plan.part(np.arange(len(self.plan.images))[:taken]), self._earlier
            )
        # The summary needs their memory.
        del self.plan, self._originals, self._probe, self._stopping
        release_ray()
        release_unused()
        if self.spec.save_variants:
            save_missing_variants(self.folder, self.record["spec"])
        has_report = self._is_unchanged and storage.exists(self.folder.path(REPORT))
        stored = self.folder.read_json(SUMMARY) if has_report else None
        return stored or sum_up(self.folder, self.record | {"state": "finished"})

    def failures(self, summary: dict[str, Any]) -> tuple[int, int, str]:
        return summary["images"]["failed"], summary["images"]["total"], "images"

    def _answers(self, stored: Record) -> bool:
        """Whether the stored summary and report answer this request, given the same rows."""
        same = all(stored.get(name) == self.record[name] for name in DECIDING)
        return same and stored["state"] == "finished" and not self.spec.priors
