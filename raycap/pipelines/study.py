"""`raycap run`: plans the rows, makes the missing ones, and sums the run up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from raycap import storage
from raycap.ablation.names import WORDS_IN_PROMPT, Ablation
from raycap.analysis.priors_store import open_priors
from raycap.analysis.text_checks import READABILITY
from raycap.datasets.manifest import Manifest, build_manifest
from raycap.errors import InputError
from raycap.metrics.scoring import Scorer, choose_metrics
from raycap.models.engine import Engine, captioning_code, resolve_engine
from raycap.models.ocr import ocr_signature
from raycap.pipelines.annotating import lacking, with_annotation_paths, with_annotations
from raycap.pipelines.execution import make_rows
from raycap.pipelines.finishing import RunResult, finish, is_finished
from raycap.pipelines.items import ItemJob, run_items
from raycap.pipelines.probing import Probe
from raycap.pipelines.resuming import continued_record, continuing, refuse_many_failures
from raycap.runs.backlog import Backlog
from raycap.runs.folder import MANIFEST_FILE, RunFolder
from raycap.runs.record import Record, new_record
from raycap.seeding import digest
from raycap.spec import RunSpec, SpecSource, load_spec
from raycap.tasks.items import item_steps
from raycap.tasks.job import packets
from raycap.tasks.plan import Plan, resolve_ablations
from raycap.tasks.readability import SCHEMA as READABLE
from raycap.tasks.readability import readability_items, reread
from raycap.tasks.rescoring import scored_schema
from raycap.tasks.resume import Screen, reconcile
from raycap.tasks.steps import study_steps
from raycap.tasks.variant_files import save_missing_variants

log = logging.getLogger(__name__)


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
    if not (kinds := lacking(settings)):
        return Plan(settings, build_manifest(settings), "").overview() | {"to_annotate": []}
    unselected = dict.fromkeys(("categories", "holds", "lacks") if "instances" in kinds else (), ())
    settings = settings.model_copy(update=unselected | {"ablations": ("noise",)})
    return Plan(settings, build_manifest(settings), "").overview() | {"to_annotate": kinds}


def run_study(
    spec: RunSpec,
    engine: Engine,
    *,
    earlier: Sequence[str] = (),
    check: Callable[[Plan, Record], None] = lambda *_: None,
) -> RunResult:
    """`earlier` are more runs to reuse. `check` may refuse the plan, before anything is written."""
    metrics = choose_metrics(spec.metrics, bool(spec.captions))
    earlier = [run for run in (spec.reuse, *earlier) if run]
    reuse = [RunFolder.open(run) for run in earlier]
    if reuse and not engine.is_versioned:
        log.warning("Nothing is reused: without --model-version, the model may have changed")
        reuse = []
    if spec.priors:
        open_priors(spec.priors)  # so that a wrong path stops the run now, and not at its end
    if WORDS_IN_PROMPT in map(Ablation.parse, spec.ablations or ()) and not engine.takes_questions:
        raise InputError(f"ablation prompt:words: model {spec.model} takes no question")
    folder = RunFolder(spec.out)
    if lacking(spec):
        _check_before_labelling(folder, with_annotation_paths(spec), engine)
    spec = with_annotations(spec, earlier)
    fingerprint = digest(engine.identity)
    plan = Plan(spec, build_manifest(spec), fingerprint)
    scorer = Scorer(metrics, [image.references for image in plan.manifest.images])
    overview = plan.overview()
    record = _new_record(
        spec,
        engine,
        image_backend="pil",
        fingerprint=fingerprint,
        captioning_code=captioning_code(),
        ablations=list(overview["variants"]),
        metrics=scorer.signatures,
        images=overview["images"],
        categories=plan.manifest.categories,
        labels=plan.manifest.labels,
        object_shape=plan.manifest.object_shape,
        problems=overview["problems"],
        annotations=digest([(i.references, i.categories, i.boxes) for i in plan.manifest.images]),
    )
    check(plan, record)
    for problem, count in overview["problems"].items():
        log.warning("%s: %d", problem, count)
    screen = Screen(plan, spec.images)
    probe = Probe(spec, engine, plan, screen, record)
    probe.before_resuming(folder)
    with continuing(folder, record) as stored:
        reuse = probe.still_valid(reuse, folder)
        backlog, known = reconcile(folder, plan, screen, scorer, reuse)
        record["rows"] = backlog.counts
        is_unchanged = not (backlog.missing or backlog.changed) and is_finished(stored, record)
        if not (is_unchanged and storage.exists(folder.path(MANIFEST_FILE))):
            folder.write_manifest(plan.manifest.images)
        _announce(overview, backlog)
        if backlog.missing:
            sizes = engine.tiles_per_image, engine.tiles_per_packet
            record["captioners"] = make_rows(
                spec,
                study_steps(spec, engine, scorer),
                partial(packets, plan, backlog.missing, known, *sizes),
                folder,
                scored_schema(scorer),
                backlog,
                unit="variants",
            )
        if spec.ocr:
            _check_readability(spec, plan, earlier)
        del plan, backlog, known, screen, probe
        if spec.save_variants:
            save_missing_variants(folder, spec.images, spec.seed)
        result = finish(folder, record, keep_summary=is_unchanged)
    images = result.summary["images"]
    refuse_many_failures(images["failed"], images["total"], "images", folder, result.summary)
    return result


def _new_record(spec: RunSpec, engine: Engine, **details: Any) -> Record:
    stated = spec.model_dump(mode="json") | {"prompt": engine.settings.prompt}
    model = {"name": engine.settings.model, **engine.identity}
    return new_record("run", spec=stated, model=model, **details)


def _check_before_labelling(folder: RunFolder, spec: RunSpec, engine: Engine) -> None:
    """Labelling writes into the folder, so a request that will be refused is refused first."""
    ablations = []
    if (stored := folder.record()) and stored["kind"] == "run":
        ablations = stored["ablations"]
        with suppress(InputError):  # a category that only the new labels may have
            known = Manifest([], stored["categories"])
            ablations = [ablation.name for ablation in resolve_ablations(spec, known)]
    continued_record(folder, _new_record(spec, engine, ablations=ablations))


def _check_readability(spec: RunSpec, plan: Plan, earlier: Sequence[str]) -> None:
    model = {"ocr": ocr_signature()}
    steps = item_steps("ocr", spec.images, lambda _, threads: reread(threads), needs_gpu=False)
    items = readability_items(plan, digest(model))
    job = ItemJob(READABILITY, model, items, steps, READABLE, "text fills", 8)
    reuse = [storage.join(run, READABILITY) for run in earlier]
    run_items(job, spec, RunFolder(storage.join(spec.out, READABILITY)), reuse=reuse)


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
