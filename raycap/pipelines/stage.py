"""The actor that runs one step on packets of jobs, and contains whatever goes wrong in it.

A Ray Data row is one pickled packet, and each call turns its packets into exactly one. So a call
that Ray repeats gives the same rows, whatever became of the first attempt.
"""

from __future__ import annotations

import logging
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import ray

from raycap.errors import RaycapError, first_line
from raycap.pipelines.blocks import from_block, to_block
from raycap.pipelines.monitoring import StageMeter
from raycap.tasks.work import Step, Work
from raycap.words import valid_text

# Attempts that a job may leave unfinished. After the first, it is tried alone.
MAX_ATTEMPTS = 4
MAX_LOG_ENTRIES, MAX_ENTRY_LETTERS = 200, 20_000


class Ledger:
    """Counts the attempts that began and never ended: those during which an actor died.

    Ray repeats such a call without limit, and does not say that it is a repeat.
    """

    def __init__(self) -> None:
        self._unfinished: Counter[tuple[str, str]] = Counter()
        self._actors: list[dict[str, Any]] = []
        self._log: list[str] = []

    def begin(self, stage: str, jobs: list[str]) -> int:
        """The most attempts that any of these jobs has left unfinished."""
        earlier = max(self._unfinished[stage, job] for job in jobs)
        if not earlier or len(jobs) == 1:
            self._unfinished.update((stage, job) for job in jobs)
        return earlier

    def end(self, stage: str, jobs: list[str]) -> None:
        for job in jobs:
            self._unfinished.pop((stage, job), None)

    def register(self, actor: dict[str, Any]) -> None:
        self._actors.append(actor)

    def actors(self) -> list[dict[str, Any]]:
        return self._actors

    def log(self, entry: str) -> None:
        self._log.append(entry)

    def take_log(self) -> list[str]:
        taken, self._log = self._log, []
        return taken


class _ToLedger(logging.Handler):
    """An actor may not be allowed to write to the run's folder, so the driver does it."""

    def __init__(self, stage: str, ledger: Any) -> None:
        super().__init__(logging.WARNING)
        self._stage, self._ledger, self._seen = stage, ledger, set[str]()
        logging.captureWarnings(True)
        logging.getLogger().addHandler(self)
        logging.getLogger("transformers").addHandler(self)  # it passes nothing up

    def emit(self, record: logging.LogRecord) -> None:
        self.send(f"{record.levelname} {record.name}: {self.format(record)}")

    def send(self, text: str) -> None:
        if text not in self._seen and len(self._seen) < MAX_LOG_ENTRIES:
            self._seen.add(text)
            ray.get(self._ledger.log.remote(f"[{self._stage}] {text[-MAX_ENTRY_LETTERS:]}"))


class Stage:
    """With `read`, it first fetches the jobs' files, and may do so while another call computes."""

    def __init__(
        self, name: str, build: Callable[[], Step], ledger: Any, read: Callable[[], Step] | None
    ) -> None:
        self._name, self._ledger = name, ledger
        self._meter, self._read_meter = StageMeter(name), StageMeter("read")
        self._computing = threading.Lock()  # one at a time, or a death could not be pinned down
        self._failure: RaycapError | None = None
        self._log = _ToLedger(name, ledger)
        try:
            self._step, self._read = build(), read and read()
        except RaycapError as error:  # sent down the graph, to reach the user as one line
            if error.__cause__:
                self._log.send(traceback.format_exc())
            self._failure = error

    def __call__(self, block: pa.Table) -> pa.Table:
        if self._failure:
            return to_block(self._failure)
        try:
            packet: list[Work] = from_block(block)
            if self._read:
                with self._read_meter.working(len(packet)):
                    self._read(packet)
            if jobs := [job for job in packet if not job.failed]:
                with self._computing, self._meter.working(len(jobs)):
                    self._attempt(jobs)
        except RaycapError as error:
            return to_block(error)
        for job in packet:
            job.drop_spent()
        return to_block(packet)

    def _attempt(self, jobs: list[Work]) -> None:
        ids = [job.id for job in jobs]
        deaths = ray.get(self._ledger.begin.remote(self._name, ids))
        if len(jobs) == 1 and deaths >= MAX_ATTEMPTS:
            self._log.send(f"{jobs[0].id} ended the actor's process, which left no traceback")
            jobs[0].fail(f"it crashed the {self._name} actor {deaths} times", retry=True)
            return  # still on the ledger, for when Ray retries the batch
        one_by_one = deaths > 0 and len(jobs) > 1
        if not one_by_one:
            try:
                self._step(jobs)
            except RaycapError as error:
                if error.__cause__:
                    self._log.send(traceback.format_exc())
                raise
            except Exception as error:
                self._log.send(traceback.format_exc())
                one_by_one = len(jobs) > 1
                if not one_by_one:
                    cause = f"{type(error).__name__}: {first_line(error)}"
                    jobs[0].fail(f"{self._name} failed ({valid_text(cause):.300})", retry=True)
            self._ledger.end.remote(self._name, ids)
        for job in jobs if one_by_one else ():
            self._attempt([job])
