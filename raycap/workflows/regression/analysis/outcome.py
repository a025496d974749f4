"""What a run found, in as little memory as a comparison needs: columns, sorted by image id."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.catalog import where_ablation
from raycap.ablation.names import Ablation
from raycap.captioners.user_class import USER_CLASS
from raycap.memory import release_unused
from raycap.runs.folder import MANIFEST_FILE, RunFolder, captions_in, last_captions
from raycap.runs.record import Record
from raycap.schema import NO_ABLATION, ImageRecord, metric_columns
from raycap.workflows.regression.analysis.health import health_shares, tally_rows, wording_of
from raycap.workflows.study.analysis.row_table import (
    KEY,
    TEXT,
    as_frame,
    as_numbers,
    places_of,
    study_shards,
    target_numbers,
)

BATCH = 1 << 14
FILES = ["image_id", "file_name", "file_size"]


def at(columns: Any, ids: pd.Index) -> Any:
    """A series or a frame by image id, for these ids, which it must have."""
    if columns.index.equals(ids):
        return columns.set_axis(ids)
    places = places_of(ids, columns.index)
    assert (places >= 0).all()
    return columns.take(places).set_axis(ids)


def texts_of(column: Any) -> Iterator[str]:
    """In batches, since pandas is slow to give Arrow's strings one by one."""
    for start in range(0, len(column), BATCH):
        yield from column.array[start : start + BATCH].to_numpy()


def by_id(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper={pa.string(): TEXT}.get).set_index("image_id")


@dataclass
class Outcome:
    record: Record
    files: pd.DataFrame
    """Every image's `file_name` and `file_size`, by id."""
    images: Mapping[str, ImageRecord]
    """The annotated ones."""
    originals: pd.DataFrame
    """By id, the `caption`, and whether it was `truncated`, which is NaN where that is unknown."""
    rows: pd.DataFrame
    """The `ok` rows: image_id, ablation and the metrics."""
    cue_captions: dict[str, dict[str, str]]
    """By ablation and image id, the captions that `prior_reliance` needs."""
    errors: list[tuple[str, str]] = field(default_factory=list)
    """The image id and ablation of each row that was planned and not got."""
    tally: Counter[str] = field(default_factory=Counter)
    """Counts of rows, for `health`."""

    @classmethod
    def of(cls, folder: RunFolder) -> Outcome:
        record, cue_captions = folder.stored_record(), dict[str, dict[str, str]]()
        tables, originals, errors, tally = [], [], list[Any](), Counter[str]()
        for shard in study_shards(folder, record):
            originals.append(captions_in(shard, also=["original_truncated"]))
            ok = shard.filter((pc.field("status") == "ok") & (pc.field("ablation") != NO_ABLATION))
            numbers = as_numbers(ok, [*metric_columns(record["metrics"]), "area", "pixel_change"])
            numbers |= target_numbers(ok)
            tables.append(pa.table({name: ok[name] for name in (*KEY, "group")} | numbers))
            cues = ok.filter(where_ablation(ok, lambda name: Ablation.split(name).is_cue))
            for row in cues.select([*KEY, "ablated"]).to_pylist():
                cue_captions.setdefault(row["ablation"], {})[row["image_id"]] = row["ablated"]
            failed = shard.filter(pc.field("status") == "error").select(KEY)
            errors += zip(*failed.to_pydict().values(), strict=True)
            tally += tally_rows(shard)
        said = last_captions(originals).sort_by("image_id")
        del originals
        cut = said["original_truncated"].cast(pa.float64()).to_numpy()
        said = by_id(said.drop_columns("original_truncated"))
        release_unused()
        return cls(
            record,
            by_id(folder.read_table(MANIFEST_FILE, FILES).sort_by("image_id")),
            folder.images(without=["instances"], having=["categories", "references"]),
            said.assign(truncated=cut if tells_truncation(record) else np.nan),
            as_frame(tables.pop() for _ in range(len(tables))),
            cue_captions,
            errors,
            tally,
        )

    @property
    def ids(self) -> pd.Index:
        """Of the images that have a caption."""
        return self.originals.index

    @cached_property
    def wording(self) -> pd.DataFrame:
        return wording_of(texts_of(self.originals["caption"])).set_axis(self.ids)

    @property
    def health(self) -> dict[str, float]:
        return health_shares(self.wording, self.tally)

    def captions_of(self, ids: Any) -> dict[str, str]:
        """Of those that have one, in the order of `originals`."""
        return self.originals["caption"][places_of(self.ids, list(ids)) >= 0].to_dict()

    def renamed(self, new_id: Mapping[str, str]) -> Outcome:
        """With other ids for its images."""

        def keyed(by_id: Mapping[str, Any]) -> dict[str, Any]:
            return {new_id[image]: value for image, value in by_id.items()}

        return replace(
            self,
            files=self.files.rename(index=new_id),
            images=keyed(self.images),
            originals=self.originals.rename(index=new_id),
            rows=self.rows.assign(image_id=self.rows["image_id"].map(new_id)),
            cue_captions={name: keyed(its) for name, its in self.cue_captions.items()},
            errors=[(new_id[image], ablation) for image, ablation in self.errors],
        )

    def within(self, ids: pd.Index, places: np.ndarray) -> Outcome:
        """Only these images, and the rows at these places."""
        is_whole = np.array_equal(places, np.arange(len(self.rows)))
        rows = self.rows if is_whole else self.rows.take(places)
        cues = {}
        for name, captions in self.cue_captions.items():
            kept = set(rows["image_id"][rows["ablation"] == name])
            cues[name] = {image: text for image, text in captions.items() if image in kept}
        part = Outcome(self.record, self.files, self.images, at(self.originals, ids), rows, cues)
        part.wording = at(self.wording, ids)
        return part


def tells_truncation(record: Record) -> bool:
    """A user's class returns bare text."""
    name = record.get("model", {}).get("name", "")
    is_registered = f"captioner {name.partition('://')[0]}" in record.get("plugins", {})
    return not (is_registered or USER_CLASS.fullmatch(name))
