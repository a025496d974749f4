"""What a study adds to resuming: stored rows are rescored, and originals are paid for once."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from raycap.metrics.scoring import Scorer
from raycap.models.interface import Caption
from raycap.runs.backlog import Backlog, find_backlog
from raycap.runs.folder import RunFolder
from raycap.tasks.plan import IMAGE_KEY_LENGTH, Plan
from raycap.tasks.rescoring import rescore, scored_schema
from raycap.tasks.steps import original_of
from raycap.tasks.variant_files import delete_variants

ORIGINAL_COLUMNS = ["original", "original_tokens", "original_logprob", "original_truncated"]


def reconcile(
    folder: RunFolder, plan: Plan, scorer: Scorer, reuse: Sequence[RunFolder]
) -> tuple[Backlog, dict[str, Caption]]:
    """What is left to caption, and by image key the original captions that are stored."""
    image_of = {key: planned.image for planned in plan.images for key in planned.variants}
    known: dict[str, Caption] = {}

    def note_originals(shard: pa.Table) -> None:
        columns = zip(shard["key"].to_pylist(), shard["status"].to_pylist(), strict=True)
        rows = {
            key[:IMAGE_KEY_LENGTH]: index
            for index, (key, status) in enumerate(columns)
            if key and status != "error" and key[:IMAGE_KEY_LENGTH] not in known
        }
        originals = shard.select(ORIGINAL_COLUMNS).take(pa.array(rows.values(), pa.int64()))
        known.update(zip(rows, map(original_of, originals.to_pylist()), strict=True))

    def refresh(rows: pa.Table) -> pa.Table:
        """Redoes what can change without a new caption: id, group and metrics."""
        images = [image_of[key] for key in rows["key"].to_pylist()]
        for name in ("image_id", "group"):
            values = pa.array([getattr(image, name) for image in images], pa.string())
            rows = rows.set_column(rows.schema.get_field_index(name), name, values)
        return rescore(rows, scorer, [image.references for image in images])

    def drop_files(stale: pa.Table) -> None:
        names = zip(stale["image_id"].to_pylist(), stale["ablation"].to_pylist(), strict=True)
        delete_variants(folder, list(names))

    schema = scored_schema(scorer)
    backlog = find_backlog(
        folder,
        image_of,
        schema,
        reuse,
        refresh=refresh,
        on_shard=note_originals,
        on_stale=drop_files,
    )
    return backlog, known
