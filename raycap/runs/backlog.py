"""Brings a folder's stored rows in line with the keys that a job wants."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raycap.runs.folder import RESULTS, SUPERSEDED, RunFolder, parquet_bytes


@dataclass
class Backlog:
    missing: set[str]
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
    keys: Iterable[str],
    schema: pa.Schema,
    reuse: Sequence[RunFolder] = (),
    *,
    refresh: Callable[[pa.Table], pa.Table] = lambda rows: rows,
    screen: Callable[[pa.Table], Sequence[bool]] = lambda shard: [True] * len(shard),
    on_stale: Callable[[pa.Table], None] = lambda _: None,
) -> Backlog:
    """No result is thrown away: a row that is no longer wanted moves to `superseded/`.

    `screen` sees every shard, and marks the rows that may serve if their key is wanted.
    """
    backlog = Backlog(set(keys))
    for name, shard in folder.shards():
        wanted = _take_wanted(shard, screen(shard), backlog)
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
            if len(found := shard.filter(_take_wanted(shard, screen(shard), backlog))):
                folder.add_shard(refresh(found))
                backlog.reused += len(found)
                backlog.changed = True
    return backlog


def _take_wanted(shard: pa.Table, may_serve: Sequence[bool], backlog: Backlog) -> pa.Array:
    """Marks the rows that fill a gap, and closes those gaps."""
    wanted = []
    keys, retries = shard["key"].to_pylist(), shard["retry"].to_pylist()
    for key, retry, serves in zip(keys, retries, may_serve, strict=True):
        wanted.append(key in backlog.missing and serves and not retry)
        if wanted[-1]:
            backlog.missing.remove(key)
        elif retry:
            backlog.failed_before.add(key)
    return pa.array(wanted, pa.bool_())
