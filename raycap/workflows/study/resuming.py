"""What a study adds to resuming: stored rows are rescored, and originals are paid for once."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from raycap.captioners.interface import Caption
from raycap.captioners.reasoning import holds_reasoning
from raycap.datasets.image_files import FILES_AT_ONCE, ImageReader, Unread, orientation_of
from raycap.datasets.images import BadImage
from raycap.metrics.scoring import Scorer
from raycap.runs.backlog import Backlog, find_backlog
from raycap.runs.folder import RunFolder
from raycap.schema import CERTAIN, RESULTS, ImageRecord
from raycap.workflows.study.captioning import original_of, target_columns
from raycap.workflows.study.plan import IMAGE_KEY_LENGTH, Plan, labels_of_row
from raycap.workflows.study.rescoring import rescore, scored_schema
from raycap.workflows.study.variant_files import delete_variants


class Screen:
    """Finds the stored rows that their keys cannot show to be out of date.

    Only an image's file tells whether --exif matters to it, so a key does not hold that choice.
    """

    def __init__(self, plan: Plan, images: str) -> None:
        self._image = {planned.key: planned.image for planned in plan.images}
        self._reader = ImageReader(images)
        self._looked_up: dict[str, str | None] = {}

    def __call__(self, shard: pa.Table) -> list[bool]:
        keys = [(key or "")[:IMAGE_KEY_LENGTH] for key in shard["key"].to_pylist()]
        serves = [
            key in self._image and way in (None, CERTAIN, self._image[key].exif or "upright")
            for key, way in zip(keys, self.orientations(shard), strict=True)
        ]
        # Rows with no such column may hold a model's thoughts as their caption.
        for name in () if "orientation" in shard.column_names else ("original", "ablated"):
            for index, text in enumerate(shard[name].to_pylist()):
                serves[index] = serves[index] and not holds_reasoning(text or "")
        return serves

    def orientations(self, shard: pa.Table) -> list[str | None]:
        """For rows that do not say, their images are looked at, once."""
        keys = [(key or "")[:IMAGE_KEY_LENGTH] for key in shard["key"].to_pylist()]
        stated: list[Any] = [None] * len(shard)
        if "orientation" in shard.column_names:
            stated = shard["orientation"].to_pylist()
        rows = zip(keys, stated, shard["status"].to_pylist(), strict=True)
        unsaid = {key for key, way, status in rows if way is None and status != "error"}
        waiting = [key for key in unsaid if key in self._image and key not in self._looked_up]
        for start in range(0, len(waiting), FILES_AT_ONCE):
            some = waiting[start : start + FILES_AT_ONCE]
            images = [self._image[key] for key in some]
            self._looked_up.update(
                zip(some, map(_as_taken, self._reader(images), images), strict=True)
            )
        return [way or self._looked_up.get(key) for key, way in zip(keys, stated, strict=True)]


def _as_taken(data: bytes | Unread, image: ImageRecord) -> str | None:
    """Rows with no orientation took the stored pixels wherever those had the annotated size."""
    try:
        if isinstance(data, Unread):
            return None
        if orientation_of(data, image) == CERTAIN:
            return CERTAIN
    except BadImage:
        return None
    return "stored" if image.sizes else "upright"


def reconcile(
    folder: RunFolder, plan: Plan, screen: Screen, scorer: Scorer, reuse: Sequence[RunFolder]
) -> tuple[Backlog, dict[str, Caption]]:
    """What is left to caption, and by image key the original captions that are stored."""
    planned = {key: (p.image, a) for p in plan.images for key, a in p.variants.items()}

    known: dict[str, Caption] = {}

    def note_originals(shard: pa.Table) -> list[bool]:
        serves = screen(shard)
        rows = zip(shard["key"].to_pylist(), shard["status"].to_pylist(), serves, strict=True)
        new = {
            key[:IMAGE_KEY_LENGTH]: index
            for index, (key, status, is_current) in enumerate(rows)
            if is_current and status != "error" and key[:IMAGE_KEY_LENGTH] not in known
        }
        columns = [name for name in shard.column_names if name.startswith("original")]
        originals = shard.select(columns).take(pa.array(new.values(), pa.int64()))
        known.update(zip(new, map(original_of, originals.to_pylist()), strict=True))
        return serves

    def refresh(rows: pa.Table) -> pa.Table:
        """Redoes what can change without a new caption."""
        variants = [planned[key] for key in rows["key"].to_pylist()]
        orientations = screen.orientations(rows)
        rows = rescore(rows, scorer, [image.references for image, _ in variants])
        said = rows.select(["status", "original", "ablated", "target"]).to_pylist()
        labels = [
            labels_of_row(image, ablation) | target_columns(row, ablation, image)
            for row, (image, ablation) in zip(said, variants, strict=True)
        ]
        names = ("image_id", "group", "from_box", "target", "mentioned")
        columns = {name: [row[name] for row in labels] for name in names}
        columns["orientation"] = orientations
        for name, values in columns.items():
            field = RESULTS.field(name)
            rows = rows.set_column(
                rows.column_names.index(name), field, pa.array(values, field.type)
            )
        return rows

    def drop_files(stale: pa.Table) -> None:
        names = zip(stale["image_id"].to_pylist(), stale["ablation"].to_pylist(), strict=True)
        delete_variants(folder, list(names))

    schema = scored_schema(scorer)
    backlog = find_backlog(
        folder, planned, schema, reuse, refresh=refresh, screen=note_originals, on_stale=drop_files
    )
    return backlog, known
