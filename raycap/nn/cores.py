"""A worker for each core, computing alone.

That beats all cores on each product: no thread waits for another, or for one that a neighbouring
process has pushed off its core. A GPU is fed by one worker.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch


class Cores:
    """Tasks start in order, so one may wait for any that was submitted before it."""

    def __init__(self, device: torch.device) -> None:
        self._threads = torch.get_num_threads()
        workers = self._threads if device.type == "cpu" else 1
        self._pool = self._apart = ThreadPoolExecutor(workers, initializer=_use, initargs=(1,))
        self._together = ThreadPoolExecutor(1, initializer=_use, initargs=(self._threads,))
        self._submitted: list[Future[Any]] = []

    def for_tasks(self, count: int) -> Cores:
        """A lone task gets all cores, or the others would stand idle."""
        self._pool = self._together if count == 1 else self._apart
        return self

    def __enter__(self) -> Cores:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves nothing running, also after a failure."""
        wait([task for task in self._submitted if not task.cancel()])
        self._submitted.clear()
        torch.set_num_threads(self._threads)  # the workers also lowered the process-wide default

    def submit[T](self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        self._submitted.append(self._pool.submit(torch.inference_mode()(task), *arguments))
        return self._submitted[-1]


def _use(threads: int) -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next
    torch.set_num_threads(threads)
