import pytest

from tests.support.in_process import run_in_process


@pytest.fixture(scope="package")
def local_ray():
    """One embedded Ray for all of a worker's runs."""
    from raycap.execution.cluster import ray_session

    with ray_session(None):
        yield


@pytest.fixture
def no_ray(monkeypatch):
    run_in_process(monkeypatch)


@pytest.fixture(autouse=True)
def figures_made_but_not_rendered(monkeypatch):
    """Rendering takes most of a small run's time. The tests of pages, in e2e and unit, do it."""
    monkeypatch.setattr("raycap.workflows.study.report.figures.saved", lambda draw: draw() and b"-")


@pytest.fixture
def no_proof(monkeypatch):
    """For tests of the real model that make the start-up proof's comparison themselves."""
    monkeypatch.setattr("raycap.captioners.hf.engine.recall", lambda *_: "")
