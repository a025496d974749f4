"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

LINE_EVERY_S = 20.0


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields the function that counts finished units. Silent unless raycap logs at INFO."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    as_bar = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    columns = BarColumn(), TextColumn("{task.description}")
    started = logged = time.monotonic()
    done = 0
    with Progress(*columns, console=Console(stderr=True), disable=not as_bar) as bar:
        task = bar.add_task(f"0/{total:,} {unit}, starting", total=total)

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            now = time.monotonic()
            rate = done / (now - started)
            left = timedelta(seconds=round((total - done) / rate)) if done else "?"
            line = f"{done:,}/{total:,} {unit}, {rate:.3g}/s, {left} left"
            bar.update(task, completed=done, description=line)
            if not as_bar and (now - logged > LINE_EVERY_S or done == total):
                log.info(line)
                logged = now

        yield advance
