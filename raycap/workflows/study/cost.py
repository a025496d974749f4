"""What a study has still to make, and how long that took when its model last ran here."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from raycap.captioners.kinds import resolve_engine
from raycap.datasets.manifest import Manifest
from raycap.errors import RaycapError
from raycap.execution.driver import Made
from raycap.runs.folder import RESULTS, SUPERSEDED, RunFolder
from raycap.runs.key_set import as_bytes
from raycap.seeding import digest
from raycap.storage.cache import recall, remember
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.originals import Originals
from raycap.workflows.study.plan import Plan


def captions_for(plan: Plan, missing: np.ndarray, known: np.ndarray) -> int:
    """`missing` marks rows, and `known` the images whose original caption is stored."""
    variants = missing & (plan.rows.ablation_of < len(plan.ablations))
    originals = plan.has_any(np.arange(len(known)), missing) & ~known
    return int(variants.sum() + originals.sum())


def _pace_key(spec: RunSpec) -> str:
    settings = asdict(spec.updated(model=str(spec.model)).caption_settings)
    return digest(settings | {"model_version": None}, spec.address, spec.device)


def remember_pace(spec: RunSpec, made: Made, captions: int) -> None:
    """A long job tells it best. But machines change, so that one counts for less each time."""
    earlier = recall("paces", _pace_key(spec)) or {"weight": 0}
    pace = earlier | {"weight": earlier["weight"] // 2}
    if captions and 4 * captions >= earlier["weight"]:
        each = made.seconds_per_row * made.rows / captions
        pace = {"weight": captions, "start_s": made.start_s, "caption_s": each}
    if pace["weight"]:
        remember("paces", _pace_key(spec), pace)


def forecast(spec: RunSpec, manifest: Manifest) -> dict[str, Any]:
    """The plan's overview, with its `captions` still to make and the `seconds` for them."""
    runs = [run for at in (spec.out, spec.reuse) if at and (run := RunFolder(at)).record()]
    fingerprint = ""
    if runs:
        with suppress(RaycapError):  # with no word from the model, no stored row is counted on
            engine = resolve_engine(spec.caption_settings)
            fingerprint = digest(engine.identity)
            runs = [run for run in runs if engine.is_versioned or run.location == spec.out]
    plan = Plan(spec, manifest, fingerprint)
    missing, originals = plan.keys.copy(), Originals(plan)
    for shard in _stored(runs):
        missing.take(as_bytes(shard["key"]), ~shard["retry"].fill_null(False).to_numpy())
        originals.note(shard, missing)
    captions, seconds = captions_for(plan, missing.held, originals.is_known), None
    if pace := recall("paces", _pace_key(spec)):
        seconds = round(pace["start_s"] + captions * pace["caption_s"]) if captions else 0
    return plan.overview() | {"captions": captions, "seconds": seconds}


def _stored(runs: list[RunFolder]) -> Iterator[pa.Table]:
    for run in (run for run in runs if run.stored_record()["kind"] == "run"):
        for kind in (RESULTS, SUPERSEDED):
            yield from (shard for _, shard in run.shards(kind, ["key", "status", "retry"]))
