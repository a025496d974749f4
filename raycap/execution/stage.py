"""The actor that runs one step on packets of work units, and contains whatever goes wrong in it.

A Ray Data row is one pickled packet, and each call turns its packets into exactly one. So a call
that Ray repeats gives the same rows, whatever became of the first attempt.
"""

import logging
import os
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import pyarrow as pa
import ray

from raycap.errors import RaycapError, first_line
from raycap.execution.blocks import from_block, from_small_block, to_block
from raycap.execution.monitoring import StageMeter
from raycap.execution.work import Step, Steps, WorkUnit, reading
from raycap.memory import reuse_large_buffers
from raycap.plugins import Parcel
from raycap.words import valid_text

# Attempts that a unit may leave unfinished. After the first, it is tried alone.
MAX_ATTEMPTS = 4
MAX_LOG_ENTRIES, MAX_ENTRY_LETTERS = 200, 20_000
# After one of these, every CUDA call of the process fails. Running out of memory is not one.
FATAL_CUDA = re.compile(r"CUDA (driver )?error|cuDNN error|CUBLAS_STATUS_|Triton Error \[CUDA\]")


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


class Unpack:
    """Turns a portion of a job into its packets."""

    def __init__(self, steps: Steps, plugins: Parcel) -> None:
        self._steps, self._load_plugins = steps, cache(plugins.unpack)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        try:
            self._load_plugins()
            yield from map(to_block, self._steps.packets(from_small_block(block)))
        except RaycapError as error:
            yield to_block(error)


class Stage:
    """With `images`, it first fetches the units' files, maybe while another call computes."""

    def __init__(
        self, name: str, build: Callable[[], Step], ledger: Any, images: str | None, plugins: Parcel
    ) -> None:
        self._name, self._ledger = name, ledger
        self._meter, self._read_meter = StageMeter(name), StageMeter("read")
        self._computing = threading.Lock()  # one at a time, or a death could not be pinned down
        self._failure: RaycapError | None = None
        self._log = _ToLedger(name, ledger)
        reuse_large_buffers()
        try:
            plugins.unpack()
            self._step, self._read = build(), images and reading(images)
        except RaycapError as error:  # sent down the graph, to reach the user as one line
            if error.__cause__:
                self._log.send(traceback.format_exc())
            self._failure = error

    def __call__(self, block: pa.Table) -> pa.Table:
        if self._failure:
            return to_block(self._failure)
        try:
            packet: list[WorkUnit] = from_block(block)
            if self._read:
                with self._read_meter.working(len(packet)):
                    self._read(packet)
            if units := [unit for unit in packet if not unit.failed]:
                with self._computing, self._meter.working(len(units)):
                    self._attempt(units)
        except RaycapError as error:
            return to_block(error)
        for unit in packet:
            unit.drop_spent()
        return to_block(packet)

    def _attempt(self, units: list[WorkUnit]) -> None:
        ids = [unit.id for unit in units]
        deaths = ray.get(self._ledger.begin.remote(self._name, ids))
        if len(units) == 1 and deaths >= MAX_ATTEMPTS:
            self._log.send(f"{units[0].id} ended the actor's process each time")
            units[0].fail(f"it crashed the {self._name} actor {deaths} times", retry=True)
            return  # still on the ledger, for when Ray retries the batch
        one_by_one = deaths > 0 and len(units) > 1
        if not one_by_one:
            try:
                self._step(units)
            except RaycapError as error:
                if error.__cause__:
                    self._log.send(traceback.format_exc())
                raise
            except Exception as error:
                self._log.send(traceback.format_exc())
                if FATAL_CUDA.search(str(error)):
                    os._exit(1)  # Ray starts a new actor, and the ledger counts this attempt
                one_by_one = len(units) > 1
                if not one_by_one:
                    cause = f"{type(error).__name__}: {first_line(error)}"
                    units[0].fail(f"{self._name} failed ({valid_text(cause):.300})", retry=True)
            self._ledger.end.remote(self._name, ids)
        for unit in units if one_by_one else ():
            self._attempt([unit])
