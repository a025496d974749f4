"""The numbers of a run as one narrow table. Captions stay in the shards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.catalog import where_ablation
from raycap.ablation.names import Ablation
from raycap.memory import release_unused
from raycap.metrics.scoring import METRICS
from raycap.metrics.targets import believes, names_already
from raycap.runs.folder import RunFolder
from raycap.runs.record import Record
from raycap.schema import FOR_RESUMING, NO_ABLATION, metric_columns
from raycap.words import is_latin

ALL_GROUPS = "all"
KEY = ["image_id", "ablation"]
KINDS = ["group", "ablation", "status"]
LABELS = ["image_id", *KINDS]
NUMBERS = ["area", "pixel_change", "edge_density"]
COUNTS = {"truncated": False, "identical": False, "outside_boxes": 0}
"""These are only summed, so each has a value that stands for a null."""
OF_TARGETS = ["mentioned", "target_lift", "believed", "said_before"]
NOT_METRICS = {*LABELS, *NUMBERS, *COUNTS, *OF_TARGETS, "original", "is_turned"}
# Each metric as an amount of disturbance: what a perfect match scores, and which way is worse.
PERFECT = {name: metric.perfect for name, metric in METRICS.parts.items() if metric.perfect}
EXAMPLES = 5
# pandas before 3 would make an object of each string.
TEXT = pd.StringDtype("pyarrow", np.nan)
FROM_BOXES = " (boxes)"


@dataclass
class RowTable:
    rows: pd.DataFrame
    """KINDS as categories and NUMBERS and metrics as floats, as `in_order` sorts them."""
    problems: list[dict[str, object]]
    """Errors and skips, counted by ablation and reason."""

    @classmethod
    def of(cls, folder: RunFolder, record: Record) -> RowTable:
        counts = Counter[tuple[str, str, str]]()
        examples: dict[tuple[str, str, str], list[str]] = {}

        def noted(shard: pa.Table) -> pa.Table:
            troubled = shard.filter(pc.field("status") != "ok")
            for row in troubled.select([*LABELS, "file_name", "reason"]).to_pylist():
                ablation = row["ablation"] if row["status"] == "skipped" else ""
                kind = (row["status"], ablation, row["reason"] or "")
                counts[kind] += 1
                names = {*examples.get(kind, []), row["file_name"] or row["image_id"]}
                examples[kind] = sorted(names)[:EXAMPLES]
            return narrowed(shard, record)

        rows = in_order(map(noted, study_shards(folder, record)))
        folder.refuse_repeats(len(rows), int((~rows.duplicated(KEY)).sum()))
        problems: list[dict[str, object]] = [
            dict(zip(("status", "ablation", "reason"), kind, strict=True))
            | {"rows": count, "examples": examples[kind]}
            for kind, count in sorted(counts.items())
        ]
        return cls(rows, problems)


def narrowed(shard: pa.Table, record: Record) -> pa.Table:
    columns = {name: shard[name] for name in LABELS}
    columns |= as_numbers(shard, [*NUMBERS, *metric_columns(record["metrics"])])
    columns |= {name: shard[name].fill_null(nothing) for name, nothing in COUNTS.items()}
    columns |= target_numbers(shard)
    columns["original"] = pa.array(hash_texts(shard["original"]))
    columns["is_turned"] = pa.array(_is_turned(shard))
    return pa.table(columns)


def in_order(tables: Iterable[pa.Table]) -> pd.DataFrame:
    """By image and ablation, so that no figure depends on the order in which rows arrived.

    Those with a captioned variant come first, so that `ok_rows` needs no copy.
    """
    return as_frame(map(_marked, tables), first=["is_other"])


def _marked(table: pa.Table) -> pa.Table:
    is_other = pc.or_(pc.not_equal(table["status"], "ok"), pc.equal(table["ablation"], NO_ABLATION))
    for name in KINDS:
        table = table.drop_columns(name).append_column(name, table[name].dictionary_encode())
    return table.append_column("is_other", is_other)


def as_frame(tables: Iterable[pa.Table], first: Sequence[str] = ()) -> pd.DataFrame:
    """Sorted by the columns in `first`, which are then left out, and by image and ablation."""
    table = pa.concat_tables(tables)
    keys = pa.table({name: _sortable(table[name]) for name in (*first, *KEY)})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    table, columns = table.drop_columns(first), {}
    del keys
    release_unused()
    for name in table.column_names:  # one at a time, so that the rows are never held twice
        column, table = table[name], table.drop_columns(name)
        if pa.types.is_dictionary(column.type):
            columns[name] = _as_categories(column)[order]
        elif name in LABELS:
            columns[name] = pd.array(column.take(order), TEXT)
        elif column.null_count == len(column):
            columns[name] = np.broadcast_to(np.nan, len(order))
        else:
            columns[name] = column.to_numpy()[order]
        release_unused()
    return pd.DataFrame(columns, copy=False)


def _sortable(column: pa.ChunkedArray) -> Any:
    return _as_categories(column).codes if pa.types.is_dictionary(column.type) else column


def _as_categories(labels: pa.ChunkedArray) -> pd.Categorical:
    found = labels.to_pandas().array
    return found.reorder_categories(found.categories.sort_values())


def places_of(ids: Any, among: Any) -> np.ndarray:
    """-1 for one that is not there. pandas' own look-ups keep an object for each id."""
    found = pc.index_in(*(pa.array(pd.array(its, TEXT, copy=False)) for its in (ids, among)))
    return found.fill_null(-1).to_numpy()


def ok_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Of rows that are `in_order`."""
    return rows.iloc[: ((rows["status"] == "ok") & (rows["ablation"] != NO_ABLATION)).sum()]


def study_shards(folder: RunFolder, record: Record) -> Iterator[pa.Table]:
    return (with_shapes_apart(shard, record) for _, shard in folder.shards(without=FOR_RESUMING))


def with_shapes_apart(shard: pa.Table, record: Record) -> pa.Table:
    """In a run with both, rows from boxes count as an ablation apart from those from masks."""
    if object_shape(record) != "mixed" or "from_box" not in shard.column_names:
        return shard
    marked = pc.binary_join_element_wise(shard["ablation"], FROM_BOXES, "")
    names = pc.if_else(shard["from_box"].fill_null(False), marked, shard["ablation"])
    return shard.set_column(shard.column_names.index("ablation"), "ablation", names)


def object_shape(record: Record) -> str:
    of_detector = record.get("labels", {}).get("instances", {}).get("shape")
    return of_detector or record.get("object_shape", "masks")


def _is_turned(shard: pa.Table) -> np.ndarray:
    if "orientation" not in shard.column_names:
        return np.zeros(len(shard), bool)
    return pc.equal(shard["orientation"], "upright").fill_null(False).to_numpy()


def as_numbers(shard: pa.Table, names: Iterable[str]) -> dict[str, pa.Array]:
    """A metric that is newer than the shard is all null."""
    absent = pa.nulls(len(shard), pa.float64())  # which columns with no value share

    def numbers(name: str) -> pa.Array:
        is_absent = name not in shard.column_names or shard[name].null_count == len(shard)
        return absent if is_absent else shard[name].cast(pa.float64())

    return {name: numbers(name) for name in names}


def target_numbers(shard: pa.Table) -> dict[str, pa.Array]:
    """For a written word, also whether the original named it, and whether it is believed."""
    believed, said_before = np.full((2, len(shard)), np.nan)
    if "mentioned" in shard.column_names:
        writes = where_ablation(shard, lambda name: Ablation.split(name).writes)
        places = np.flatnonzero(pc.and_(writes, shard["mentioned"].is_valid()))
        written = shard.select(["original", "ablated", "target", "mentioned"]).take(places)
        for place, row in zip(places, written.to_pylist(), strict=True):
            said_before[place] = names_already(row["original"], row["target"])
            if is_latin(row["ablated"]):
                believed[place] = row["mentioned"] and believes(row["ablated"], row["target"])
    derived = {"believed": believed, "said_before": said_before}
    derived = {name: pa.array(values, from_pandas=True) for name, values in derived.items()}
    return as_numbers(shard, ["mentioned", "target_lift"]) | derived


def hash_texts(texts: pa.ChunkedArray) -> np.ndarray:
    return pd.util.hash_array(texts.fill_null("").to_numpy(zero_copy_only=False))


def metrics_in(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name not in NOT_METRICS and rows[name].notna().any()]


def disturbance(rows: pd.DataFrame, metric: str) -> pd.Series:
    """The metric turned so that more means a greater change."""
    return PERFECT[metric] - rows[metric] if metric in PERFECT else rows[metric]
