"""Brings a folder's stored rows in line with the keys that a job wants."""

from collections.abc import Callable, MutableSet, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycap.runs.folder import RESULTS, SUPERSEDED, RunFolder, parquet_bytes
from raycap.runs.key_set import KeySet, as_bytes


@dataclass
class Backlog:
    missing: MutableSet[str]
    """The keys of the rows still to make."""
    kept: int = 0
    reused: int = 0
    superseded: int = 0
    changed: bool = False
    """Whether any stored file was altered."""
    failed_before: set[str] = field(default_factory=set)
    most: int | None = None
    """For a job that adds to `missing` as it goes, the most rows that it may make."""

    @property
    def counts(self) -> dict[str, int]:
        return {"kept": self.kept, "reused": self.reused, "made": len(self.missing)}


def find_backlog(
    folder: RunFolder,
    missing: KeySet,
    schema: pa.Schema,
    reuse: Sequence[RunFolder] = (),
    *,
    refresh: Callable[[pa.Table], pa.Table] = lambda rows: rows,
    screen: Callable[[pa.Table], np.ndarray] = lambda shard: np.ones(len(shard), bool),
    on_seen: Callable[[pa.Table], None] = lambda _: None,
    on_stale: Callable[[pa.Table], None] = lambda _: None,
) -> Backlog:
    """No result is thrown away: a row that is no longer wanted moves to `superseded/`.

    `missing` starts with all wanted keys. `screen` marks a shard's rows that may serve if their
    key is wanted, and `on_seen` gets those rows once their keys have left `missing`.
    """
    backlog = Backlog(missing)

    def take_wanted(shard: pa.Table) -> pa.Array:
        """Marks the rows that fill a gap, and closes those gaps."""
        serves, retry = screen(shard), shard["retry"].fill_null(False).to_numpy()
        backlog.failed_before.update(shard["key"].filter(retry).to_pylist())
        wanted = missing.take(as_bytes(shard["key"]), serves & ~retry)
        on_seen(shard.filter(serves))
        return pa.array(wanted)

    for name, shard in folder.shards():
        wanted = take_wanted(shard)
        current = refresh(shard.filter(wanted))
        backlog.kept += len(current)
        if current.equals(shard) and current.schema.metadata == shard.schema.metadata:
            continue
        backlog.changed = True
        if len(stale := shard.filter(pc.invert(wanted)).filter(pc.field("status") != "error")):
            folder.add_shard(stale, SUPERSEDED)
            backlog.superseded += len(stale)
            on_stale(stale)
        folder.write(name, parquet_bytes(current))
    if not folder.shard_names():
        folder.add_shard(schema.empty_table())  # so that the folder opens at once

    others = [(run, kind) for run in reuse for kind in (RESULTS, SUPERSEDED)]
    for source, kind in [(folder, SUPERSEDED), *others]:
        for _, shard in source.shards(kind) if backlog.missing else ():
            if len(found := shard.filter(take_wanted(shard))):
                folder.add_shard(refresh(found))
                backlog.reused += len(found)
                backlog.changed = True
    return backlog
