"""raycap's Prometheus metrics. Ray exports them, with `ray_` before each name."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from raycap.schema import Row

# Ray passes metrics on every 10 s, and Prometheus must then come by while they are there.
LINGER_S = 30.0


class StageMeter:
    def __init__(self, stage: str) -> None:
        from ray.util import metrics

        self._tags = {"stage": stage}
        self._images = metrics.Counter("raycap_images", "Images through a stage", ("stage",))
        self._busy = metrics.Counter("raycap_busy_seconds", "An actor's time at work", ("stage",))

    @contextmanager
    def working(self, images: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._busy.inc(time.perf_counter() - started, self._tags)
        self._images.inc(images, self._tags)


@contextmanager
def job(missing: Sized, reused: int) -> Iterator[Callable[[Sequence[Row]], None]]:
    """Yields the function that counts committed rows."""
    from ray.util import metrics

    backlog = metrics.Gauge("raycap_backlog_rows", "Rows still to make")
    rows = metrics.Gauge("raycap_rows", "This job's rows so far", ("status",))
    # Gauges and not counters, which cannot start at zero: a first error would show no increase.
    totals = Counter({"ok": 0, "skipped": 0, "error": 0, "reused": reused})

    def count(new: Sequence[Row]) -> None:
        totals.update(row["status"] for row in new)
        backlog.set(len(missing))
        for status, total in totals.items():
            rows.set(total, {"status": status})

    count([])
    yield count


def publish_night(name: str, night: Mapping[str, Any]) -> None:
    """Needs a Ray session."""
    from ray.util import metrics

    def gauge(metric: str, text: str, by: str, values: Mapping[str, float]) -> Any:
        made = metrics.Gauge(f"raycap_nightly_{metric}", text, ("nightly", by))
        for label, value in values.items():
            made.set(value, {"nightly": name, by: label})
        return made

    held = [
        gauge("ended_seconds", "When a night ended", "verdict", {night["verdict"]: time.time()}),
        gauge("value", "A night's measures", "metric", night["values"]),
        gauge("rows", "Rows that a night made or reused", "origin", night["rows"]),
    ]
    time.sleep(LINGER_S)
    del held
