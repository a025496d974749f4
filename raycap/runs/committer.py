"""The one writer of a run's rows."""

from __future__ import annotations

import threading
from collections.abc import Iterable, MutableSet

import pyarrow as pa

from raycap.runs.folder import RunFolder
from raycap.schema import Row

SHARD_EVERY_S = 30.0
MAX_WAITING_BYTES, MAX_WAITING_ROWS = 128 << 20, 20_000


class Committer:
    """Keeps the first row of each awaited key, and writes a whole shard every so often.

    A timer does the writing, since the next rows may be long in coming. Leaving the `with` block
    writes what is left, also on an error or an interrupt.
    """

    def __init__(self, folder: RunFolder, schema: pa.Schema, awaited: MutableSet[str]) -> None:
        self._folder, self._schema, self._awaited = folder, schema, awaited
        self._rows: list[Row] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._writing, self._waiting_bytes = threading.Lock(), 0
        self._failure: Exception | None = None
        self._timer = threading.Thread(target=self._write_on_time, daemon=True)

    def __enter__(self) -> Committer:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._timer.join()
        self._write()

    def add(self, rows: Iterable[Row]) -> list[Row]:
        """Returns the rows that were new."""
        new = []
        for row in rows:
            if row["key"] in self._awaited:
                self._awaited.discard(row["key"])
                new.append(row)
        with self._lock:
            self._rows += new
        self._waiting_bytes += sum(len(row.get("features") or b"") for row in new)
        if self._waiting_bytes > MAX_WAITING_BYTES or len(self._rows) > MAX_WAITING_ROWS:
            self._write()
        if self._failure:
            raise self._failure
        return new

    def _write_on_time(self) -> None:
        try:
            while not self._closed.wait(SHARD_EVERY_S):
                self._write()
        except Exception as error:
            self._failure = error

    def _write(self) -> None:
        with self._writing:
            with self._lock:
                rows, self._waiting_bytes = list(self._rows), 0
            if rows:
                self._folder.add_shard(pa.Table.from_pylist(rows, self._schema))
                with self._lock:
                    del self._rows[: len(rows)]
