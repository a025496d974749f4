"""`raycap run`: plans the rows, makes the missing ones, and sums the run up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from raycap.analysis.priors_store import open_priors
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError, RaycapError, TooManyFailures
from raycap.metrics.scoring import Scorer, choose_metrics
from raycap.models.engine import Engine, resolve_engine
from raycap.pipelines.execution import make_rows
from raycap.pipelines.finishing import RunResult, finish, is_finished
from raycap.pipelines.interrupts import sigterm_as_interrupt
from raycap.runs.folder import RECORD, RunFolder
from raycap.runs.record import Record, differences, new_record
from raycap.seeding import digest
from raycap.spec import RunSpec, SpecSource, load_spec
from raycap.tasks.job import packets
from raycap.tasks.plan import Plan
from raycap.tasks.rescoring import scored_schema
from raycap.tasks.resume import Backlog, reconcile
from raycap.tasks.steps import study_steps
from raycap.tasks.variant_files import save_missing_variants

log = logging.getLogger(__name__)

MAX_FAILED_SHARE = 0.05
HOW_TO_RESUME = "finished rows are saved; run the same command again to resume"


def run(spec: SpecSource = None, **options: Any) -> RunResult:
    """Runs the ablation study, or finishes the one that `out` holds.

    `spec` is a YAML job spec or a RunSpec. `options` are its keys, and win over it.
    """
    settings = load_spec(RunSpec, spec, options)
    if settings.job == "nightly":
        raise InputError("this spec says `job: nightly`: give it to `raycap nightly`")
    return run_study(settings, resolve_engine(settings.caption_settings))


def dry_run(spec: SpecSource = None, **options: Any) -> dict[str, Any]:
    """Groups, variant counts and problems in the inputs. Loads no model and writes nothing."""
    settings = load_spec(RunSpec, spec, options | {"out": options.get("out") or "."})
    choose_metrics(settings.metrics, bool(settings.captions))
    return Plan(settings, build_manifest(settings), fingerprint="").overview()


def run_study(
    spec: RunSpec,
    engine: Engine,
    *,
    earlier: Sequence[str] = (),
    check: Callable[[Plan, Record], None] = lambda *_: None,
) -> RunResult:
    """`earlier` are more runs to reuse. `check` may refuse the plan, before anything is written."""
    metrics = choose_metrics(spec.metrics, bool(spec.captions))
    reuse = [RunFolder.open(run) for run in (spec.reuse, *earlier) if run]
    if reuse and not engine.is_versioned:
        log.warning("Nothing is reused: without --model-version, the model may have changed")
        reuse = []
    if spec.priors:
        open_priors(spec.priors)  # so that a wrong path stops the run now, and not at its end
    fingerprint = digest(engine.identity)
    plan = Plan(spec, build_manifest(spec), fingerprint)
    scorer = Scorer(metrics, [image.references for image in plan.manifest.images])
    overview = plan.overview()
    record = new_record(
        "run",
        spec=spec.model_dump(mode="json") | {"prompt": engine.settings.prompt},
        model={"name": engine.settings.model, **engine.identity},
        image_backend="pil",
        fingerprint=fingerprint,
        ablations=list(overview["variants"]),
        metrics=scorer.signatures,
        images=overview["images"],
        categories=plan.manifest.categories,
        problems=overview["problems"],
        annotations=digest([(i.references, i.categories, i.boxes) for i in plan.manifest.images]),
    )
    check(plan, record)
    folder = RunFolder(spec.out)
    _continued_record(folder, record)  # before the claim, which would touch the folder
    for problem, count in overview["problems"].items():
        log.warning("%s: %d", problem, count)
    with sigterm_as_interrupt(), folder.writing():
        stored = _continued_record(folder, record)
        record |= {name: stored[name] for name in ("started", "captioners") if name in stored}
        with _recording(folder, record):
            backlog = reconcile(folder, plan, scorer, reuse)
            record["rows"] = {
                "kept": backlog.kept,
                "reused": backlog.reused,
                "made": len(backlog.missing),
            }
            is_unchanged = not (backlog.missing or backlog.changed) and is_finished(stored, record)
            if not is_unchanged:
                folder.write_manifest(plan.manifest.images)
            _announce(overview, backlog)
            if backlog.missing:
                record["captioners"] = _caption(spec, engine, scorer, folder, plan, backlog)
            del plan, backlog
            if spec.save_variants:
                save_missing_variants(folder, spec.images, spec.seed)
            result = finish(folder, record, keep_summary=is_unchanged)
    images = result.summary["images"]
    if images["failed"] > MAX_FAILED_SHARE * images["total"]:
        raise TooManyFailures(
            f"{images['failed']} of {images['total']} images failed, over the limit of "
            f"{MAX_FAILED_SHARE:.0%}; their rows in {folder.path('results')} say why",
            result.summary,
        )
    return result


def _caption(
    spec: RunSpec, engine: Engine, scorer: Scorer, folder: RunFolder, plan: Plan, backlog: Backlog
) -> list[dict[str, Any]]:
    sizes = engine.tiles_per_image, engine.tiles_per_packet
    return make_rows(
        spec,
        study_steps(spec, engine, scorer),
        lambda: packets(plan, backlog.missing, backlog.known, *sizes),
        folder,
        scored_schema(scorer),
        backlog.missing,
        unit="variants",
        reused=backlog.kept + backlog.reused,
    )


def _continued_record(folder: RunFolder, record: Record) -> Record:
    """The record of the run that is being continued, or an empty one."""
    if (stored := folder.record()) is None:
        folder.refuse_foreign_files()
        return {}
    if not (found := differences(stored, record)):
        return stored
    if any(len(shard) for _, shard in folder.shards(columns=["key"])):
        raise InputError(
            f"{folder.location} holds a different run ({'; '.join(found)}); "
            f"choose a new --out, and --reuse this one for the captions that they share"
        )
    return {}  # an attempt that stored nothing


@contextmanager
def _recording(folder: RunFolder, record: Record) -> Iterator[None]:
    folder.write_json(RECORD, record)
    try:
        yield
    except BaseException as error:
        state = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(RaycapError):
            folder.write_json(RECORD, record | {"state": state})
        if not isinstance(error, InputError):
            error.add_note(HOW_TO_RESUME)
        raise


def _announce(overview: dict[str, Any], backlog: Backlog) -> None:
    groups = ", ".join(f"{group} {count:,}" for group, count in overview["groups"].items())
    log.info("%s images (%s)", f"{overview['images']:,}", groups)
    if unused := [name for name, count in overview["variants"].items() if not count]:
        log.warning("No image has the region of: %.300s", ", ".join(unused))
    if backlog.superseded:
        log.warning(
            "%d rows no longer fit the inputs, and moved to superseded/", backlog.superseded
        )
    if backlog.kept or backlog.reused:
        log.info(
            "%d rows are stored, %d reused, %d to make",
            backlog.kept,
            backlog.reused,
            len(backlog.missing),
        )
