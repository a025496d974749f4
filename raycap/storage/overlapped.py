"""Reads many files at once, with as many threads as the store's latency calls for."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from raycap.errors import RaycapError

MAX_THREADS = 32
# About the processor time of one request. Threads beyond latency over this only fight for the GIL.
REQUEST_S = 0.001


class OverlappedReader:
    def __init__(self) -> None:
        self._pool, self._lanes = ThreadPoolExecutor(MAX_THREADS), MAX_THREADS

    def read[T](self, fetch: Callable[[T], bytes], files: Sequence[T]) -> list[bytes | RaycapError]:
        waiting = iter(list(enumerate(files)))  # shared by the lanes
        results: list[bytes | RaycapError] = [b""] * len(files)
        seconds = []

        def lane(_: int) -> None:
            for place, file in waiting:
                started = time.perf_counter()
                try:
                    results[place] = fetch(file)
                except RaycapError as error:
                    results[place] = error
                seconds.append(time.perf_counter() - started)

        list(self._pool.map(lane, range(self._lanes)))
        if seconds:  # the quickest, since the others include their wait for the GIL
            self._lanes = max(1, min(MAX_THREADS, round(min(seconds) / REQUEST_S)))
        return results
