"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

FIRST_LINE_S, LINE_EVERY_S = 2.0, 20.0


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields the function that counts finished units. Silent unless raycap logs at INFO."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    as_bar = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    started, done, ended = time.monotonic(), 0, threading.Event()

    def line() -> str:
        seconds = time.monotonic() - started
        if not done:
            return f"0/{total:,} {unit}, starting ({seconds:.0f} s)"
        left = timedelta(seconds=round((total - done) * seconds / done))
        return f"{done:,}/{total:,} {unit}, {done / seconds:.3g}/s, {left} left"

    def advance(count: int) -> None:
        nonlocal done
        done += count
        bar.update(task, completed=done, description=line())
        if not as_bar and count and done in (count, total):
            log.info(line())

    def keep_telling() -> None:
        pause = FIRST_LINE_S
        while not ended.wait(1 if as_bar else pause):
            bar.update(task, description=line())
            if not as_bar:
                log.info(line())
            pause = min(1.5 * pause, LINE_EVERY_S)

    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), disable=not as_bar) as bar:
        task = bar.add_task(line(), total=total)
        threading.Thread(target=keep_telling, daemon=True).start()
        try:
            yield advance
        finally:
            ended.set()
