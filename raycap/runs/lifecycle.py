"""What every resumable job does around its work: claim, continue or refuse, record its state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raycap import storage
from raycap.errors import InputError, RaycapError, TooManyFailures
from raycap.runs.folder import ACTOR_LOG, CHECKPOINT, RECORD, REPORT, RunFolder
from raycap.runs.interrupts import sigterm_as_interrupt
from raycap.runs.record import Record, differences, now

if TYPE_CHECKING:
    import pandas as pd

MAX_FAILED_SHARE = 0.05
HOW_TO_RESUME = "finished work is saved; run the same command again to resume"


@contextmanager
def continuing(folder: RunFolder, record: Record) -> Iterator[Record]:
    """Yields the record of the job that is being continued, or an empty one."""
    continued_record(folder, record)  # before the claim, which would touch the folder
    with sigterm_as_interrupt(), folder.writing():
        stored = continued_record(folder, record)
        record |= {name: stored[name] for name in ("started", "captioners") if name in stored}
        folder.write_json(RECORD, record)
        try:
            yield stored
            folder.write_json(RECORD, record | {"state": "finished", "finished": now()})
        except BaseException as error:
            state = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            with suppress(RaycapError):
                folder.write_json(RECORD, record | {"state": state})
            if not isinstance(error, InputError):
                error.add_note(HOW_TO_RESUME)
            raise


def continued_record(folder: RunFolder, record: Record) -> Record:
    if (stored := folder.record()) is None:
        folder.refuse_foreign_files()
        return {}
    if not (found := differences(stored, record)):
        return stored
    has_rows = any(len(shard) for _, shard in folder.shards(columns=["key"]))
    if has_rows or stored["kind"] != record["kind"] or storage.exists(folder.path(CHECKPOINT)):
        way = "choose a new --out"
        if stored["kind"] == record["kind"] == "run":
            way += ", and --reuse this one for the captions that they share"
        raise InputError(f"{folder.location} holds a different run ({'; '.join(found)}); {way}")
    return {}  # an attempt that stored nothing


def refuse_many_failures(
    failed: int, total: int, noun: str, folder: RunFolder, summary: dict[str, Any]
) -> None:
    if failed > MAX_FAILED_SHARE * total:
        actor_log = folder.path(ACTOR_LOG)
        also = f", and {actor_log} has any traceback" if storage.exists(actor_log) else ""
        raise TooManyFailures(
            f"{failed} of {total} {noun} failed, over the limit of {MAX_FAILED_SHARE:.0%}; "
            f"their rows in {folder.path('results')} say why{also}",
            summary,
        )


@dataclass(frozen=True)
class RunResult:
    out: str
    summary: dict[str, Any]

    @property
    def report(self) -> str:
        return storage.join(self.out, REPORT)

    def rows(self) -> pd.DataFrame:
        """Reads the whole result table."""
        return RunFolder(self.out).table().to_pandas()
