"""`raycap run`: plans the rows, makes the missing ones, and sums the run up."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from raycap import storage
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.names import NOISE, WORDS_IN_PROMPT
from raycap.captioners.engine import Engine
from raycap.captioners.kinds import resolve_engine
from raycap.datasets.manifest import Manifest, build_manifest
from raycap.errors import InputError
from raycap.execution.cluster import one_ray
from raycap.memory import one_allocator
from raycap.metrics.priors.store import open_priors
from raycap.metrics.scoring import choose_metrics
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult, continued_record
from raycap.runs.record import Record
from raycap.workflows.study.analysis.slices import slice_labels
from raycap.workflows.study.cost import forecast
from raycap.workflows.study.job import StudyJob, study_record
from raycap.workflows.study.labelling import lacking, with_annotation_paths, with_annotations
from raycap.workflows.study.options import DryRunSpec, RunSpec
from raycap.workflows.study.plan import Plan, resolve_ablations

log = logging.getLogger(__name__)


@takes(RunSpec)
def run(spec: RunSpec) -> RunResult:
    """Runs the ablation study, or finishes the one that `out` holds."""
    if spec.job != "run":
        raise InputError(f"this spec says `job: {spec.job}`: give it to `raycap {spec.job}`")
    return run_study(spec, resolve_engine(spec.caption_settings))


@takes(DryRunSpec)
def dry_run(spec: DryRunSpec) -> dict[str, Any]:
    """Groups, variants, problems, and the captions to go. Loads no model and writes nothing."""
    choose_metrics(spec.metrics, bool(spec.captions))
    made = with_annotation_paths(spec)
    if (kinds := lacking(spec)) and all(storage.exists(getattr(made, kind)) for kind in kinds):
        spec, kinds = made, []
    if kinds:
        spec = spec.updated(ablations=(NOISE.name,))
    if "instances" in kinds:
        spec = spec.updated(categories=(), holds=(), lacks=())
    slice_labels((manifest := build_manifest(spec)).images, spec.by)
    return forecast(spec, manifest) | {"to_annotate": kinds, "until_decided": spec.until_decided}


@one_ray()
@one_allocator()
def run_study(
    spec: RunSpec,
    engine: Engine,
    *,
    earlier: Sequence[str] = (),
    siblings: Sequence[str] = (),
    check: Callable[[Plan, Record], None] = lambda *_: None,
) -> RunResult:
    """`earlier` are more runs to reuse, and `siblings` those of other models on these images.

    `check` may refuse the plan, before anything is written.
    """
    metrics = choose_metrics(spec.metrics, bool(spec.captions))
    earlier = [run for run in (spec.reuse, *earlier) if run]
    reuse = [RunFolder.open(run) for run in earlier]
    if reuse and not engine.is_versioned:
        log.warning("Nothing is reused: without --model-version, the model may have changed")
        reuse = []
    if spec.priors:
        open_priors(spec.priors)  # so that a wrong path stops the run now, and not at its end
    if WORDS_IN_PROMPT in map(parse_ablation, spec.ablations or ()) and not engine.takes_questions:
        raise InputError(f"ablation prompt:words: model {spec.model} takes no question")
    if lacking(spec):
        _check_before_labelling(RunFolder(spec.out), with_annotation_paths(spec), engine)
    job = StudyJob(with_annotations(spec, earlier), engine, metrics, [*earlier, *siblings], reuse)
    check(job.plan, job.record)
    return job.run()


def _check_before_labelling(folder: RunFolder, spec: RunSpec, engine: Engine) -> None:
    """Labelling writes into the folder, so a request that will be refused is refused first."""
    ablations = []
    if (stored := folder.record()) and stored["kind"] == "run":
        ablations = stored["ablations"]
        with suppress(InputError):  # a category that only the new labels may have
            known = Manifest(categories=stored["categories"])
            ablations = [ablation.name for ablation in resolve_ablations(spec, known)]
    continued_record(folder, study_record(spec, engine, ablations=ablations))
