"""The study as a job: planned rows, captions that are paid for once, a summary and a report."""

import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap import storage
from raycap.captioners.engine import Engine, captioning_code
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError
from raycap.execution.driver import Commit, Made, Take
from raycap.execution.job import Job
from raycap.execution.work import WorkUnit
from raycap.metrics.scoring import Scorer
from raycap.runs.backlog import Backlog
from raycap.runs.folder import MANIFEST_FILE, REPORT, SUMMARY, RunFolder
from raycap.runs.record import Record, new_record
from raycap.schema import Row
from raycap.seeding import digest
from raycap.workflows.study.analysis.slices import slice_labels
from raycap.workflows.study.captioning import original_of
from raycap.workflows.study.cost import captions_for, remember_pace
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import IMAGE_KEY_LENGTH, Plan
from raycap.workflows.study.probing import Probe
from raycap.workflows.study.readability import check_readability
from raycap.workflows.study.reporting import sum_up
from raycap.workflows.study.rescoring import scored_schema
from raycap.workflows.study.resuming import Screen, reconcile
from raycap.workflows.study.steps import study_steps, study_units
from raycap.workflows.study.stopping import Stopping
from raycap.workflows.study.variant_files import save_missing_variants

log = logging.getLogger(__name__)

DECIDING = ("spec", "problems", "annotations", "versions", "metrics", "object_shape", "plugins")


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
        self._engine, self._earlier, self._is_unchanged = engine, earlier, False
        self.plan = Plan(
            spec, manifest := build_manifest(spec), fingerprint := digest(engine.identity)
        )
        if not engine.takes_prompts and any(image.prompt for image in manifest.images):
            raise InputError(f"{spec.groups}: it has prompts, and model {spec.model} takes none")
        slice_labels(manifest.images, spec.by)  # so that a wrong column stops the run now
        self._scorer = Scorer(metrics, [image.references for image in manifest.images])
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
            annotations=digest(
                [(i.references, i.categories, i.boxes, i.columns) for i in manifest.images]
            ),
        )
        steps, schema = study_steps(spec, engine, self._scorer), scored_schema(self._scorer)
        super().__init__(spec, RunFolder(spec.out), record, steps, schema, "variants", reuse=reuse)
        self._probe = Probe(spec, engine, self.plan, Screen(self.plan, spec.images), record)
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

    def _wants_only(self, stored: Container[str]) -> bool:
        """Whether no row is to be made beside those with these keys."""
        planned = [key for image in self.plan.images for key in image.variants]
        if not self._stopping:
            return all(key in stored for key in planned)
        current = pa.array([key for key in planned if key in stored], pa.string())
        shards = (shard for _, shard in self.folder.shards())
        self._stopping.begin(shard.filter(pc.field("key").isin(current)) for shard in shards)
        return not self._stopping.missing

    def make(self, backlog: Backlog, take: Take | None = None) -> Made:
        if self._stopping:
            return super().make(backlog, self._take)
        captions = captions_for(self.plan, backlog.missing, self._known)
        remember_pace(self.spec, made := super().make(backlog), captions)
        return made

    def _take(self, rows: Iterable[Row], commit: Commit) -> bool:
        assert self._stopping
        for row in (rows := list(rows)):
            if row["status"] != "error":
                self._known.setdefault(row["key"][:IMAGE_KEY_LENGTH], original_of(row))
        return self._stopping.take(rows, commit)

    def find_backlog(self, stored: Record) -> Backlog:
        folder, screen = self.folder, self._probe.screen
        reuse = self._probe.still_valid(self.reuse, folder)
        backlog, self._known = reconcile(folder, self.plan, screen, self._scorer, reuse)
        if self._stopping:
            self._stopping.begin(shard for _, shard in folder.shards())
            backlog.most, backlog.missing = len(backlog.missing), self._stopping.missing
            self.record["stops"] = self._stopping.stops
        self._is_unchanged = not (backlog.missing or backlog.changed) and self._answers(stored)
        if not (self._is_unchanged and storage.exists(folder.path(MANIFEST_FILE))):
            folder.write_manifest(self.plan.manifest.images)
        groups = ", ".join(f"{group} {n:,}" for group, n in self._overview["groups"].items())
        log.info("%s images (%s)", f"{self._overview['images']:,}", groups)
        if unused := [name for name, count in self._overview["variants"].items() if not count]:
            log.warning("No image has the region of: %.300s", ", ".join(unused))
        if count := backlog.superseded:
            log.warning("%d rows no longer fit the inputs, and moved to superseded/", count)
        return backlog

    def missing_units(self, missing: Container[str]) -> Iterator[WorkUnit]:
        work = ((p, [key for key in p.variants if key in missing], False) for p in self.plan.images)
        for planned, keys, follows_look in self._stopping.work_ahead() if self._stopping else work:
            variants, known = {k: planned.variants[k] for k in keys}, self._known.get(planned.key)
            for place, unit in enumerate(study_units(planned.image, variants, known, self._engine)):
                unit.starts_packet = follows_look and not place
                yield unit

    def sum_up(self) -> dict[str, Any]:
        if self.spec.ocr:
            taken = max(
                (look["images"] for look in self.record.get("stops", {}).values()), default=None
            )
            check_readability(self.spec, self.plan.images[:taken], self._earlier)
        del self.plan, self._known, self._probe, self._stopping  # the summary needs their memory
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
