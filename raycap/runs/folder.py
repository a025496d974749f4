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
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raycap import storage
from raycap.errors import InputError, first_line
from raycap.runs.record import without_secrets
from raycap.schema import FORMAT_VERSION, MANIFEST, ImageRecord, Instance, TextBox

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
        self, kind: str = RESULTS, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[str, pa.Table]]:
        """A few at a time, so that a run of any size can be read."""
        names = self.shard_names(kind)
        with ThreadPoolExecutor(SHARDS_AHEAD) as pool:
            for start in range(0, len(names), SHARDS_AHEAD):
                some = names[start : start + SHARDS_AHEAD]
                tables = pool.map(lambda name: self.read_table(name, columns), some)
                yield from zip(some, tables, strict=True)

    def add_shard(self, table: pa.Table, kind: str = RESULTS) -> None:
        if kind not in self._next_shard:
            numbers = _SHARD.findall(" ".join(self.shard_names(kind)))
            self._next_shard[kind] = max(map(int, numbers), default=-1) + 1
        name = f"{kind}/part-{self._next_shard[kind]:06d}.parquet"
        self.write(name, parquet_bytes(table), only_if_new=True)
        self._next_shard[kind] += 1

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        with open_parquet(self.path(name)) as file:
            table = file.read(columns)
            table.validate(full=True)
            if lacking := set(columns or ()) - set(table.column_names):
                raise ValueError(f"it has no column {lacking.pop()}")
            return table

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All rows at once."""
        shards = (shard for _, shard in self.shards(columns=columns))
        return pa.concat_tables(shards, promote_options="default")

    def captions(self, ablation: str | None = None) -> dict[str, str]:
        """By image id, the original captions, or else those after one ablation."""
        self.study_record()
        column = "ablated" if ablation else "original"
        found: dict[str, str] = {}
        for _, shard in self.shards(columns=["image_id", "ablation", "status", column]):
            wanted = pc.field(column).is_valid() & (pc.field("status") != "error")
            if ablation:
                wanted &= (pc.field("ablation") == ablation) & (pc.field("status") == "ok")
            rows = shard.filter(wanted)
            found.update(zip(rows["image_id"].to_pylist(), rows[column].to_pylist(), strict=True))
        return dict(sorted(found.items()))

    def write_manifest(self, images: Sequence[ImageRecord]) -> None:
        buffer = io.BytesIO()
        with pq.ParquetWriter(buffer, MANIFEST, **PARQUET_OPTIONS) as writer:
            for start in range(0, len(images), MANIFEST_GROUP):
                group = images[start : start + MANIFEST_GROUP]
                columns = {name: [getattr(i, name) for i in group] for name in MANIFEST.names}
                writer.write_table(pa.table(columns, schema=MANIFEST))
        self.write(MANIFEST_FILE, buffer.getvalue())

    def images(
        self, *, without: Collection[str] = (), only: Iterable[str] | None = None
    ) -> dict[str, ImageRecord]:
        """The manifest by image id, less the fields in `without`."""
        wanted = None if only is None else set(only)
        found: dict[str, ImageRecord] = {}
        with open_parquet(self.path(MANIFEST_FILE)) as file:
            columns = [name for name in file.schema_arrow.names if name not in without]
            for batch in file.iter_batches(MANIFEST_GROUP, columns=columns):
                if wanted is not None:
                    ids = batch["image_id"].to_pylist()
                    batch = batch.filter(pa.array([image_id in wanted for image_id in ids]))
                found |= {row["image_id"]: image_record(row) for row in batch.to_pylist()}
        return found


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


def image_record(row: dict[str, Any]) -> ImageRecord:
    row["sizes"] = [tuple(size) for size in row.get("sizes", [])]
    row["columns"] = dict(row.get("columns", ()))
    row["boxes"] = [TextBox(**box) for box in row.get("boxes", [])]
    row["instances"] = [
        Instance(**found | {"polygons": list(map(np.array, found["polygons"]))})
        for found in row.get("instances", [])
    ]
    # A manifest with no such column is of rows that took the stored pixels wherever those fitted.
    row.setdefault("exif", "stored" if row["sizes"] and not row.get("upright") else "")
    return ImageRecord(**row)


def json_bytes(document: Any) -> bytes:
    return f"{json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)}\n".encode()


def parquet_bytes(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **PARQUET_OPTIONS)
    return buffer.getvalue()
