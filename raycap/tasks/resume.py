"""Brings a folder's stored rows in line with a plan, and finds what is left to caption."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raycap.metrics.scoring import Scorer
from raycap.models.interface import Caption
from raycap.runs.folder import RESULTS, SUPERSEDED, RunFolder, parquet_bytes
from raycap.schema import ImageRecord
from raycap.tasks.plan import IMAGE_KEY_LENGTH, Plan
from raycap.tasks.rescoring import rescore, scored_schema
from raycap.tasks.steps import original_of
from raycap.tasks.variant_files import delete_variants

ORIGINAL_COLUMNS = ["original", "original_tokens", "original_logprob", "original_truncated"]


@dataclass
class Backlog:
    missing: set[str]
    """The keys of the rows still to make."""
    known: dict[str, Caption] = field(default_factory=dict)
    """Original captions that are paid for, by image key."""
    kept: int = 0
    reused: int = 0
    superseded: int = 0
    changed: bool = False
    """Whether any stored file was altered."""


def reconcile(folder: RunFolder, plan: Plan, scorer: Scorer, reuse: Sequence[RunFolder]) -> Backlog:
    """No caption is thrown away: a row that the plan no longer has moves to `superseded/`."""
    image_of = {key: planned.image for planned in plan.images for key in planned.variants}
    backlog = Backlog(set(image_of))
    for name, shard in folder.shards():
        wanted = _take_wanted(shard, backlog)
        current = _refresh(shard.filter(wanted), image_of, scorer)
        backlog.kept += len(current)
        if current.equals(shard, check_metadata=False) and _same_scoring(current, shard):
            continue
        backlog.changed = True
        stale = shard.filter(pc.invert(wanted)).filter(pc.field("status") != "error")
        if len(stale):
            folder.add_shard(stale, SUPERSEDED)
            backlog.superseded += len(stale)
            names = zip(stale["image_id"].to_pylist(), stale["ablation"].to_pylist(), strict=True)
            delete_variants(folder, list(names))
        folder.write(name, parquet_bytes(current))
    if not folder.shard_names():
        folder.add_shard(scored_schema(scorer).empty_table())  # so that the folder opens at once

    sources = [
        (folder, SUPERSEDED),
        *((run, kind) for run in reuse for kind in (RESULTS, SUPERSEDED)),
    ]
    for source, kind in sources:
        for _, shard in source.shards(kind) if backlog.missing else ():
            if len(found := shard.filter(_take_wanted(shard, backlog))):
                folder.add_shard(_refresh(found, image_of, scorer))
                backlog.reused += len(found)
                backlog.changed = True
    return backlog


def _take_wanted(shard: pa.Table, backlog: Backlog) -> pa.Array:
    """Marks the rows that fill a gap in the backlog, and notes every original caption."""
    wanted, first_rows = [], {}
    columns = (shard[name].to_pylist() for name in ("key", "retry", "status"))
    for index, (key, retry, status) in enumerate(zip(*columns, strict=True)):
        wanted.append(key in backlog.missing and not retry)
        if wanted[-1]:
            backlog.missing.remove(key)
        if key and status != "error" and key[:IMAGE_KEY_LENGTH] not in backlog.known:
            first_rows[key[:IMAGE_KEY_LENGTH]] = index
    rows = shard.select(ORIGINAL_COLUMNS).take(pa.array(first_rows.values(), pa.int64()))
    backlog.known.update(zip(first_rows, map(original_of, rows.to_pylist()), strict=True))
    return pa.array(wanted, pa.bool_())


def _refresh(rows: pa.Table, image_of: dict[str, ImageRecord], scorer: Scorer) -> pa.Table:
    """Redoes what can change without a new caption: an image's id and group, and the metrics."""
    images = [image_of[key] for key in rows["key"].to_pylist()]
    for name in ("image_id", "group"):
        values = pa.array([getattr(image, name) for image in images], pa.string())
        rows = rows.set_column(rows.schema.get_field_index(name), name, values)
    return rescore(rows, scorer, [image.references for image in images])


def _same_scoring(one: pa.Table, other: pa.Table) -> bool:
    return one.schema.metadata == other.schema.metadata
