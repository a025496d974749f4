import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

from raycap.execution import cluster


def test_jobs_in_a_row_share_the_ray_that_the_first_starts(monkeypatch):
    events = []

    @contextmanager
    def own_ray(*_):
        events.append("start")
        try:
            yield
        finally:
            events.append("stop")

    def job():
        with cluster.ray_session(None):
            pass

    ray = SimpleNamespace(is_initialized=lambda: events[-1:] == ["start"])
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cluster, "_own_ray", own_ray)
    monkeypatch.setattr(cluster, "quiet_logs", nullcontext)
    with cluster.one_ray():
        assert not events
        job()
        with cluster.one_ray():
            job()
        assert events == ["start"]
        cluster.release_ray()
        assert events == ["start", "stop"]
        job()
    job()
    assert events == ["start", "stop"] * 3
