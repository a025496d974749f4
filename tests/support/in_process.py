"""A job's steps, one after another in this process, for tests of what a job makes of its rows.

Ray's actors take ten seconds to start for each job. Tests of the graph itself use the real one.
`python -m tests.support.in_process` is the `raycap` command that works this way.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import pytest

import raycap.cli
from raycap.execution.blocks import from_block, to_block
from raycap.execution.work import completing, decoding, reading

STARTS_RAY = ("execution.driver", "workflows.study.probing", "workflows.regression.sweep")


class InProcess:
    def __init__(self, spec, steps, embedded, on_log):
        self._steps = steps

    def model_actors(self):
        return [{"device": "cpu", "path": self._steps.path}]

    def run(self, portions):
        steps = self._steps
        model = partial(completing, steps.model("cpu", steps.remote_requests or 2))
        stages = [decoding(steps.prepare), model, *([steps.score()] if steps.score else [])]
        read = reading(steps.images)
        for packet in (packet for portion in portions for packet in steps.packets(portion)):
            read(packet := from_block(to_block(packet)))
            for stage in stages:
                if units := [unit for unit in packet if not unit.failed]:
                    stage(units)
                for unit in packet:
                    unit.drop_spent()
            yield packet


def run_in_process(monkeypatch):
    monkeypatch.setattr("raycap.execution.graph.Graph", InProcess)
    for module in STARTS_RAY:
        monkeypatch.setattr(f"raycap.{module}.ray_session", lambda *_: nullcontext())


@contextmanager
def in_process():
    """For the runs of a test that only give it something to compare with."""
    with pytest.MonkeyPatch.context() as patch:
        run_in_process(patch)
        yield


def main():
    with in_process():
        raycap.cli.main()


if __name__ == "__main__":
    main()
