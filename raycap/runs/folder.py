"""Reads and writes the files of one run."""

from __future__ import annotations

import io
import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raycap import storage
from raycap.errors import InputError, first_line
from raycap.runs.record import without_secrets
from raycap.schema import FORMAT_VERSION, MANIFEST, ImageRecord, image_records

log = logging.getLogger(__name__)

RECORD, SUMMARY, REPORT = "run.json", "summary.json", "report.html"
MANIFEST_FILE, CHECKPOINT = "manifest.parquet", "checkpoint.safetensors"
RESULTS, SUPERSEDED = "results", "superseded"
ACTOR_LOG = "actors.log"
OWN_NAMES = (
    *(SUMMARY, REPORT, MANIFEST_FILE, ACTOR_LOG),
    *(f"{RESULTS}/", f"{SUPERSEDED}/", "priors/", "variants/"),
)
_SHARD = re.compile(r"part-(\d{6,})\.parquet")
SHARDS_AHEAD = 8
MANIFEST_GROUP = 2048
# With no checksum, a flipped bit can be read as another number.
PARQUET_OPTIONS: dict[str, Any] = {"compression": "zstd", "write_page_checksum": True}
CAPTIONS = pa.schema({"image_id": pa.string(), "caption": pa.string()})
_HAS = {
    "categories": pc.field("categories").is_valid(),
    "references": pc.list_value_length(pc.field("references")) > 0,
    "boxes": pc.list_value_length(pc.field("boxes")) > 0,
}


def _no_claim() -> None:
    raise AssertionError("a run folder is written only inside `writing()`")


class RunFolder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = storage.absolute(location)
        self._check_claim: storage.Claim = _no_claim
        self._next_shard: dict[str, int] = {}
        self._strays: set[str] = set()

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> RunFolder:
        """A run that must exist already."""
        folder = cls(location)
        folder.stored_record()
        return folder

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with storage.claim(self.location) as self._check_claim:
            try:
                yield
            finally:
                self._check_claim = _no_claim

    def refuse_foreign_files(self, names: tuple[str, ...] = OWN_NAMES) -> None:
        """For a folder with no record: raycap overwrites nothing that it did not write."""
        for entry in storage.files_under(self.location):
            if entry.name.startswith(names):
                raise InputError(
                    f"{self.location}: not a run, but holds {entry.name}; choose a new --out"
                )

    def write(self, name: str, data: bytes, *, only_if_new: bool = False) -> None:
        self._check_claim()
        storage.write(self.path(name), data, only_if_new=only_if_new)

    def delete(self, name: str) -> None:
        self._check_claim()
        storage.delete(self.path(name))

    def write_json(self, name: str, document: dict[str, Any]) -> None:
        self.write(name, json_bytes(document))

    def read_json(self, name: str) -> dict[str, Any] | None:
        data = storage.read_if_present(self.path(name))
        try:
            return None if data is None else json.loads(data)
        except ValueError as error:
            raise InputError(f"{self.path(name)}: not valid JSON ({error})") from None

    def read_versioned(self, name: str) -> dict[str, Any] | None:
        if (stored := self.read_json(name)) is None:
            return None
        if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
            raise InputError(f"{self.path(name)}: not written by raycap")
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path(name)}: written by a newer raycap; upgrade to read it")
        return stored

    def record(self) -> dict[str, Any] | None:
        if (record := self.read_versioned(RECORD)) is None:
            return None
        if not (isinstance(record.get("spec"), dict) and {"kind", "state"} <= record.keys()):
            raise InputError(f"{self.path(RECORD)}: damaged, or not written by raycap")
        return without_secrets(record)

    def stored_record(self) -> dict[str, Any]:
        if (record := self.record()) is None:
            raise InputError(f"{self.location}: not a raycap run (it has no {RECORD})")
        return record

    def study_record(self) -> dict[str, Any]:
        if (kind := (record := self.stored_record())["kind"]) not in ("run", "score"):
            raise InputError(f"{self.location}: made by `raycap {kind}`, so it holds no study")
        return record

    def finished_study(self) -> dict[str, Any]:
        """The record of a study whose rows are all there, each once."""
        record = self.study_record()
        keys = self.table(["image_id", "ablation"]) if self.shard_names() else None
        if record["state"] != "finished" or keys is None:
            done = len(keys["image_id"].unique()) if keys else 0
            raise InputError(
                f"{self.location}: the run has not finished, and holds rows of {done:,} of its "
                f"{record['images']:,} images; give its command again to finish it"
            )
        self.refuse_repeats(len(keys), len(keys.group_by(keys.column_names).aggregate([])))
        if (lacking := sum(record.get("rows", {}).values()) - len(keys)) > 0:
            raise InputError(
                f"{self.path(RESULTS)}: {lacking:,} rows are gone; give the run's command again"
            )
        return record

    def refuse_repeats(self, rows: int, distinct: int) -> None:
        if rows > distinct:
            raise InputError(
                f"{self.path(RESULTS)}: {rows - distinct:,} rows are there twice, as when a shard "
                "is copied; remove the copy, or give the run's command again"
            )

    def shard_names(self, kind: str = RESULTS) -> list[str]:
        """Only those that raycap names so. Any other file there is neither read nor touched."""
        names = [entry.name for entry in storage.files_under(self.path(kind))]
        strays = [n for n in names if n.endswith(".parquet") and not _SHARD.fullmatch(n)]
        for name in {f"{kind}/{stray}" for stray in strays} - self._strays:
            log.warning("%s is not part of the run, though pandas would read it", self.path(name))
            self._strays.add(name)
        return sorted(f"{kind}/{name}" for name in names if _SHARD.fullmatch(name))

    def shards(
        self,
        kind: str = RESULTS,
        columns: Sequence[str] | None = None,
        without: Collection[str] = (),
    ) -> Iterator[tuple[str, pa.Table]]:
        """A few at a time, so that a run of any size can be read."""
        names = self.shard_names(kind)
        with ThreadPoolExecutor(SHARDS_AHEAD) as pool:
            for start in range(0, len(names), SHARDS_AHEAD):
                some = names[start : start + SHARDS_AHEAD]
                tables = pool.map(lambda name: self.read_table(name, columns, without), some)
                yield from zip(some, tables, strict=True)

    def add_shard(self, table: pa.Table, kind: str = RESULTS) -> None:
        if kind not in self._next_shard:
            numbers = _SHARD.findall(" ".join(self.shard_names(kind)))
            self._next_shard[kind] = max(map(int, numbers), default=-1) + 1
        name = f"{kind}/part-{self._next_shard[kind]:06d}.parquet"
        self.write(name, parquet_bytes(table), only_if_new=True)
        self._next_shard[kind] += 1

    def read_table(
        self, name: str, columns: Sequence[str] | None = None, without: Collection[str] = ()
    ) -> pa.Table:
        with open_parquet(self.path(name)) as file:
            if without:
                columns = [column for column in file.schema_arrow.names if column not in without]
            table = file.read(columns)
            table.validate(full=True)
            if lacking := set(columns or ()) - set(table.column_names):
                raise ValueError(f"it has no column {lacking.pop()}")
            return table

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All rows at once."""
        shards = (shard for _, shard in self.shards(columns=columns))
        return pa.concat_tables(shards, promote_options="default")

    def caption_table(self, ablation: str | None = None) -> pa.Table:
        """`image_id` and `caption`: the originals, or else the captions after one ablation."""
        self.study_record()
        shards = self.shards(columns=["image_id", "ablation", "status", "original", "ablated"])
        return last_captions([captions_in(shard, ablation) for _, shard in shards])

    def captions(self, ablation: str | None = None) -> dict[str, str]:
        return by_image(self.caption_table(ablation))

    def write_manifest(self, table: pa.Table) -> None:
        stored = table.select(MANIFEST.names)
        self.write(MANIFEST_FILE, parquet_bytes(stored, row_group_size=MANIFEST_GROUP))

    def image_ids(self) -> pa.ChunkedArray:
        """In the seeded order."""
        return self.read_table(MANIFEST_FILE, ["image_id"])["image_id"]

    def references(self) -> pa.Table:
        """`image_id` and `references` of the images that have some, in the seeded order."""
        return self.read_table(MANIFEST_FILE, ["image_id", "references"]).filter(_HAS["references"])

    def each_image(
        self,
        *,
        without: Collection[str] = (),
        only: Iterable[str] | None = None,
        having: Collection[str] = (),
    ) -> Iterator[ImageRecord]:
        """The manifest, less the fields in `without`. `having`: with any of these annotations."""
        wanted = None if only is None else pa.array(list(only), pa.string())
        with open_parquet(self.path(MANIFEST_FILE)) as file:
            groups: Iterable[int] = range(file.num_row_groups)
            if wanted is not None:
                is_wanted = pc.is_in(file.read(["image_id"])["image_id"], wanted).to_numpy()
                sizes = [file.metadata.row_group(group).num_rows for group in groups]
                starts = np.cumsum([0, *sizes])
                groups = np.unique(starts.searchsorted(is_wanted.nonzero()[0], "right") - 1)
            columns = [name for name in file.schema_arrow.names if name not in without]
            for group in groups:
                table = file.read_row_group(group, columns)
                if wanted is not None:
                    table = table.filter(is_wanted[starts[group] : starts[group + 1]])
                if having:
                    table = table.filter(reduce(or_, map(_HAS.get, having)))
                for batch in table.to_batches():
                    yield from image_records(batch)

    def images(self, **which: Any) -> dict[str, ImageRecord]:
        """`each_image`, by id."""
        return {image.image_id: image for image in self.each_image(**which)}


def captions_in(shard: pa.Table, ablation: str | None = None, also: Sequence[str] = ()) -> pa.Table:
    """With the columns in `also`."""
    column = "ablated" if ablation else "original"
    wanted = pc.field(column).is_valid() & (pc.field("status") != "error")
    if ablation:
        wanted &= (pc.field("ablation") == ablation) & (pc.field("status") == "ok")
    rows = shard.filter(wanted).select(["image_id", column, *also])
    return last_captions([rows.rename_columns({column: "caption"})])


def last_captions(tables: Sequence[pa.Table]) -> pa.Table:
    """One for each image, in no set order."""
    rows = pa.concat_tables(tables or [CAPTIONS.empty_table()])
    order = pc.sort_indices(rows["image_id"]).to_numpy()
    ids = rows["image_id"].take(order)
    is_last = np.ones(len(ids), bool)
    is_last[order[:-1]] = pc.not_equal(ids[:-1], ids[1:])
    return rows if is_last.all() else rows.filter(is_last)


def by_image(captions: pa.Table) -> dict[str, str]:
    return dict(zip(*captions.sort_by("image_id").to_pydict().values(), strict=True))


@contextmanager
def open_parquet(location: str, data: bytes | None = None) -> Iterator[pq.ParquetFile]:
    """Damage may show only when the middle of the file is read, inside the `with` block."""
    data = storage.read(location) if data is None else data
    try:
        yield pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{location}: damaged ({first_line(error):.100}); delete it, and give the command "
            "that made it again"
        ) from None


def json_bytes(document: Any) -> bytes:
    return f"{json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)}\n".encode()


def parquet_bytes(table: pa.Table, row_group_size: int | None = None) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size, **PARQUET_OPTIONS)
    return buffer.getvalue()
