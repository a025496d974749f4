"""Any number of image records, held as columns. They become objects a batch at a time."""

from __future__ import annotations

import mmap
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycap.datasets.parquet_images import Cell, is_parquet_file
from raycap.memory import release_unused
from raycap.schema import MANIFEST, ImageRecord, image_records
from raycap.seeding import digest
from raycap.storage.archives import Member

BATCH = 2048
FILE_COLUMNS = ("file_name", "file_size", "version")
_SHARED = pa.dictionary(pa.int32(), pa.string())
# Where a file is in its archive. `start` is a tar's or a zip's offset, or a Parquet row group.
PLACE = pa.schema(
    {
        "archive": _SHARED,
        "stamp": _SHARED,
        "start": pa.int64(),
        "row": pa.int32(),
        "size": pa.int64(),
        "zipped": pa.binary(),
    }
)


class ImageTable(Sequence[ImageRecord]):
    """Its records are copies, so changing one changes nothing here."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def of(cls, images: Iterable[ImageRecord], names: Sequence[str] = MANIFEST.names) -> ImageTable:
        """With only the fields in `names`."""
        schema, waiting = pa.schema([*map(MANIFEST.field, names), *PLACE]), iter(images)
        tables = [schema.empty_table()]
        while batch := list(islice(waiting, BATCH)):
            columns = [[getattr(image, name) for image in batch] for name in names]
            columns += map(list, zip(*(_place(image.member) for image in batch), strict=True))
            tables.append(pa.table(columns, schema=schema))
        return cls(pa.concat_tables(tables).combine_chunks())

    def __len__(self) -> int:
        return len(self.table)

    @overload
    def __getitem__(self, index: int) -> ImageRecord: ...
    @overload
    def __getitem__(self, index: slice) -> ImageTable: ...
    def __getitem__(self, index: int | slice) -> ImageRecord | ImageTable:
        if isinstance(index, slice):
            return ImageTable(self.table[index])
        return next(iter(self.take([range(len(self))[index]])))

    def __iter__(self) -> Iterator[ImageRecord]:
        for batch in self.table.to_batches(BATCH):
            images = image_records(batch.drop_columns(PLACE.names))
            if batch["archive"].null_count < len(batch):
                places = zip(*(_as_list(batch[name]) for name in PLACE.names), strict=True)
                for image, place in zip(images, places, strict=True):
                    image.member = _member(*place)
            yield from images

    def __reduce__(self) -> tuple[Any, ...]:
        """Packed, since a slice would take its whole table along."""
        self._write(sink := pa.BufferOutputStream())
        return _unpacked, (sink.getvalue().to_pybytes(),)

    def move_to_disk(self) -> None:
        """It works as before, and only the pages that are used come back into memory."""
        with suppress(OSError), TemporaryFile() as file:  # with no room there, it stays here
            self._write(file)
            file.flush()
            self.table = _unpacked(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).table
        release_unused()

    def _write(self, sink: Any) -> None:
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write(self.table)

    def take(self, places: Any) -> ImageTable:
        return ImageTable(self.table.take(pa.array(places, pa.int64())))

    def values(self, name: str) -> Iterator[Any]:
        for batch in self.table.select([name]).to_batches(BATCH):
            yield from batch[name].to_pylist()

    def digest(self, names: Sequence[str]) -> str:
        """Of these columns."""
        batches = self.table.select(names).to_batches(BATCH)
        return digest([digest(batch.to_pydict()) for batch in batches])

    def stored_order(self) -> np.ndarray:
        """Their places, with those in Parquet files sorted as `stored_order` sorts them."""
        archives = self.table["archive"].combine_chunks().indices
        place = self.table.select(["start", "row"]).append_column("archive", archives)
        in_parquet = place["row"].is_valid()
        keys = (pc.if_else(in_parquet, place[name], -1) for name in ("row", "start", "archive"))
        return np.lexsort([key.to_numpy() for key in keys])


def _unpacked(data: bytes | mmap.mmap) -> ImageTable:
    return ImageTable(pa.ipc.open_stream(pa.py_buffer(data)).read_all())


def _as_list(column: pa.Array) -> list[Any]:
    return (column.dictionary_decode() if column.type == _SHARED else column).to_pylist()


def _place(member: Cell | Member | None) -> tuple[Any, ...]:
    if isinstance(member, Cell):
        return *member, None
    if member is None:
        return (None,) * len(PLACE)
    archive, stamp, offset, size, zipped = member
    return archive, stamp, offset, None, size, zipped and pickle.dumps(zipped)


def _member(
    archive: str | None, stamp: str, start: int, row: int, size: int, zipped: bytes | None
) -> Cell | Member | None:
    if archive is None:
        return None
    if is_parquet_file(archive):
        return Cell(archive, stamp, start, row, size)
    return Member(archive, stamp, start, size, pickle.loads(zipped) if zipped else None)
