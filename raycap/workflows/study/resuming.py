"""What a study adds to resuming: stored rows are rescored, and originals are paid for once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raycap.ablation.regions import REGIONS
from raycap.captioners.reasoning import holds_reasoning
from raycap.datasets.image_files import FILES_AT_ONCE, ImageReader, Unread, orientation_of
from raycap.datasets.images import BadImage
from raycap.metrics.scoring import Scorer
from raycap.runs.backlog import Backlog, find_backlog
from raycap.runs.folder import RunFolder
from raycap.runs.key_set import as_bytes
from raycap.schema import CERTAIN, RESULTS, ImageRecord
from raycap.workflows.study.captioning import target_columns
from raycap.workflows.study.originals import Originals
from raycap.workflows.study.plan import Plan
from raycap.workflows.study.rescoring import rescore, scored_schema
from raycap.workflows.study.variant_files import delete_variants


class Screen:
    """Finds the stored rows that their keys cannot show to be out of date.

    Only an image's file tells whether --exif matters to it, so a key does not hold that choice.
    """

    def __init__(self, plan: Plan, images: str, exif: str | None) -> None:
        self._plan, self._reader = plan, ImageReader(images)
        self._ways = [None, CERTAIN, exif or "upright"]
        self._looked_up: dict[int, str | None] = {}

    def __call__(self, shard: pa.Table) -> np.ndarray:
        serves = self._plan.ranks_of(shard["key"]) >= 0
        serves &= np.array([way in self._ways for way in self.orientations(shard)], bool)
        # Rows with no such column may hold a model's thoughts as their caption.
        for name in () if "orientation" in shard.column_names else ("original", "ablated"):
            serves &= np.array(
                [not holds_reasoning(t or "") for t in shard[name].to_pylist()], bool
            )
        return serves

    def orientations(self, shard: pa.Table) -> list[str | None]:
        """For rows that do not say, their images are looked at, once."""
        stated: list[Any] = [None] * len(shard)
        if "orientation" in shard.column_names:
            stated = shard["orientation"].to_pylist()
        if None not in stated:
            return stated
        ranks = self._plan.ranks_of(shard["key"]).tolist()
        rows = zip(ranks, stated, shard["status"].to_pylist(), strict=True)
        unsaid = {rank for rank, way, status in rows if way is None and status != "error"}
        waiting = [rank for rank in unsaid if rank >= 0 and rank not in self._looked_up]
        for start in range(0, len(waiting), FILES_AT_ONCE):
            images = list(self._plan.images.take(some := waiting[start : start + FILES_AT_ONCE]))
            self._looked_up.update(
                zip(some, map(_as_taken, self._reader(images), images), strict=True)
            )
        return [way or self._looked_up.get(rank) for rank, way in zip(ranks, stated, strict=True)]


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
) -> tuple[Backlog, Originals]:
    """What is left to caption, and the original captions that are stored for it."""
    missing, originals = plan.keys.copy(), Originals(plan)

    def refresh(rows: pa.Table) -> pa.Table:
        """Redoes what can change without a new caption."""
        places = plan.keys.places(as_bytes(rows["key"]))
        labels, orientations = plan.labels(places), screen.orientations(rows)
        references = plan.images.table["references"].take(labels["rank"]).to_pylist()
        rows = rescore(rows, scorer, references)
        columns = {name: labels[name] for name in ("image_id", "group", "from_box")}
        for name, values in (_targets(rows, plan, places) | {"orientation": orientations}).items():
            columns[name] = pa.array(values, RESULTS.field(name).type)
        for name, values in columns.items():
            rows = rows.set_column(rows.column_names.index(name), RESULTS.field(name), values)
        return rows

    def drop_files(stale: pa.Table) -> None:
        names = zip(stale["image_id"].to_pylist(), stale["ablation"].to_pylist(), strict=True)
        delete_variants(folder, list(names))

    backlog = find_backlog(
        folder,
        missing,
        scored_schema(scorer),
        reuse,
        refresh=refresh,
        screen=screen,
        on_seen=lambda rows: originals.note(rows, missing),
        on_stale=drop_files,
    )
    return backlog, originals


def _targets(rows: pa.Table, plan: Plan, places: np.ndarray) -> dict[str, list[Any]]:
    ablations, numbers = plan.rows.ablations, plan.rows.ablation_of[places]
    has_words = np.array(
        [bool(a and (a.writes or REGIONS[a.region].follows_text)) for a in ablations]
    )
    some = np.flatnonzero(has_words[numbers])
    said = rows.select(["status", "original", "ablated", "target"]).take(some).to_pylist()
    words = plan.images.table["legible_words"].take(plan.rank_of(places[some])).to_pylist()
    columns: dict[str, list[Any]] = {name: [None] * len(rows) for name in ("target", "mentioned")}
    for place, row, legible in zip(some.tolist(), said, words, strict=True):
        for name, value in target_columns(row, ablations[numbers[place]], legible).items():
            columns[name][place] = value
    return columns
