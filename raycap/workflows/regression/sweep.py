"""`raycap sweep`: an ordinary run for each model and prompt, and one table of them all."""

import itertools
import logging
import re
from typing import Any

from raycap.captioners.kinds import kind_of, resolve_engine
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError, RaycapError, TooManyFailures
from raycap.execution.cluster import ray_session
from raycap.options import takes
from raycap.redaction import redact
from raycap.runs.folder import OWN_NAMES, RECORD, REPORT, SUMMARY, RunFolder
from raycap.runs.interrupts import sigterm_as_interrupt
from raycap.runs.lifecycle import RunResult
from raycap.schema import FORMAT_VERSION
from raycap.storage.outputs import refuse_foreign
from raycap.workflows.regression.api import outcomes_of, table_of
from raycap.workflows.regression.options import SweepSpec
from raycap.workflows.regression.report import many
from raycap.workflows.study.api import run_study
from raycap.workflows.study.labelling import lacking, with_annotations
from raycap.workflows.study.options import RunSpec

log = logging.getLogger(__name__)

NAMES = "sweep.json"
MAX_RUNS = 200


@takes(SweepSpec)
def sweep(spec: SweepSpec) -> RunResult:
    """`model` and `prompt` may be lists. If a run fails, this raises once the table is written."""
    pairs = list(itertools.product(spec.model, spec.prompt or [None]))
    if not 0 < len(pairs) <= MAX_RUNS:
        raise InputError(f"a sweep takes 1 to {MAX_RUNS} pairs of a model and a prompt")
    if len({(str(model), prompt) for model, prompt in pairs}) < len(pairs):
        raise InputError("a sweep takes each model and prompt once; two have the same name")
    shared = RunSpec(spec.updated(model=spec.model[0], prompt=None, job="run"))
    if not lacking(shared):
        build_manifest(shared)  # so that a fault in the inputs is told once
    folder = RunFolder(spec.out)
    if (stored := folder.read_versioned(NAMES)) is None:
        folder.refuse_foreign_files((*OWN_NAMES, RECORD))
    refuse_foreign(folder.location, many.IS_OURS)
    runs: dict[str, str] = {}
    errors: dict[str, RaycapError] = {}
    with sigterm_as_interrupt(), folder.writing(), ray_session(spec.address, spec.packages):
        known = (stored or {}).get("runs", {})
        named = {_name(model, prompt, known): (model, prompt) for model, prompt in pairs}
        folder.write_json(NAMES, {"format_version": FORMAT_VERSION, "runs": known})
        shared = with_annotations(shared, [spec.reuse] if spec.reuse else [])
        for place, (name, (model, prompt)) in enumerate(named.items(), 1):
            log.info("Run %d of %d: %s", place, len(named), name)
            its = _for_model(shared, model).updated(prompt=prompt, out=folder.path("runs", name))
            try:
                engine = resolve_engine(its.caption_settings)
                runs[name] = run_study(its, engine, siblings=list(runs.values())).out
            except RaycapError as error:
                log.warning("%s failed: %s", name, errors.setdefault(name, error))
        if not runs:
            raise next(iter(errors.values()))
        found = table_of(runs, outcomes_of(runs))
        rows = {
            run["name"]: run | {"link": f"runs/{run['name']}/{REPORT}"} for run in found["runs"]
        }
        for name, failure in errors.items():
            rows[name] = {
                "name": name,
                "location": folder.path("runs", name),
                "error": redact(str(failure)),
            }
        found["runs"] = [rows[name] for name in named]
        for name, content in many.files_of(found, REPORT).items():
            folder.write(name, content)
        folder.write_json(SUMMARY, found)
    if errors:
        raise TooManyFailures(
            f"{len(errors)} of {len(named)} runs failed: {', '.join(errors)}", found
        )
    return RunResult(folder.location, found)


def _for_model(spec: RunSpec, model: str) -> RunSpec:
    """Without the options that only other kinds of model take."""
    if (kind := kind_of(model)) != "endpoint":
        spec = spec.updated(served_model=None, request=None)
    return spec.updated(
        model=model, model_version=None if kind == "weights" else spec.model_version
    )


def _name(model: Any, prompt: str | None, known: dict[str, list[str | None]]) -> str:
    """The one that it had before, or else a new one, which is added to `known`."""
    if (pair := [redact(str(model)), prompt]) in known.values():
        return next(name for name, its in known.items() if its == pair)
    last = redact(str(model)).rstrip("/").removesuffix("/v1").rpartition("/")[2]
    parts = (re.sub(r"[^\w.]+", "-", text).strip("-.") for text in (last[:60], (prompt or "")[:30]))
    stem, taken = "--".join(filter(None, parts)) or "model", set(map(str.lower, known))
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    known[name := next(name for name in names if name.lower() not in taken)] = pair
    return name
