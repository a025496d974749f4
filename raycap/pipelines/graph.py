"""The study's Ray Data graph: read, ablate, caption, score."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import ray
from ray.data import ActorPoolStrategy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raycap.errors import InputError, RaycapError, first_line
from raycap.metrics.scoring import Scorer
from raycap.models.engine import Engine, has_cuda
from raycap.pipelines.blocks import from_block, to_block
from raycap.pipelines.cluster import data_context
from raycap.pipelines.pools import Pool, size_pools
from raycap.pipelines.stage import Ledger, Stage, Step
from raycap.spec import RunSpec
from raycap.tasks import steps
from raycap.tasks.job import Job

log = logging.getLogger(__name__)

READS_PER_ACTOR = 4


class GraphLost(RaycapError):
    """Ray could not recover from a loss. The rows that are left can go through a new graph."""


class StudyGraph:
    """Needs a Ray session."""

    def __init__(self, spec: RunSpec, engine: Engine, scorer: Scorer, embedded: bool) -> None:
        self._spec, self._engine, self._scorer = spec, engine, scorer
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
        self._use_gpus = spec.device == "gpu" or (spec.device == "auto" and has_gpus)
        if self._use_gpus and not has_gpus:
            if embedded:
                raise InputError("--device gpu: this machine has no GPU, and no cluster was given")
            log.info("Waiting for a GPU to join the cluster")
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ledger = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Ledger)
        self._ledger: Any = ledger.options(scheduling_strategy=here).remote()

    def captioners(self) -> list[dict[str, Any]]:
        """Where each captioning actor ran."""
        return ray.get(self._ledger.actors.remote())

    def run(self, packets: Iterable[list[Job]]) -> Generator[list[Job], None, None]:
        spec, engine = self._spec, self._engine
        blocks = [to_block(packet) for packet in packets]
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pools = size_pools(nodes, self._use_gpus, len(blocks), spec.pools)
        save_to = spec.out if spec.save_variants else None
        stages: list[tuple[str, Pool, Callable[[], Step]]] = [
            ("read", pools.read, partial(steps.Read, spec.images)),
            ("ablate", pools.ablate, partial(_ablator, engine, spec.seed, save_to)),
            ("caption", pools.caption, partial(_captioner, engine, pools.caption, self._ledger)),
            ("score", pools.score, partial(steps.Score, self._scorer)),
        ]
        with data_context():
            dataset = ray.data.from_blocks(blocks)
            del blocks
            for name, pool, build in stages:
                calls = READS_PER_ACTOR if name == "read" else 1
                dataset = dataset.map_batches(
                    type(name.title(), (Stage,), {}),  # the name that Ray's dashboard shows
                    fn_constructor_args=(name, build, self._ledger),
                    batch_format="pyarrow",
                    batch_size=pool.packets_per_call,
                    num_cpus=pool.cpus,
                    num_gpus=pool.gpus,
                    compute=ActorPoolStrategy(
                        min_size=1,
                        initial_size=pool.first,
                        max_size=pool.most,
                        max_tasks_in_flight_per_actor=2 * calls,
                        max_concurrent_calls_per_actor=calls,
                        enable_true_multi_threading=True,
                    ),
                )
        try:
            for block in dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                yield from_block(block)
        except ray.exceptions.RayError as error:
            raise GraphLost(f"Ray gave up: {first_line(error)}") from error


def _ablator(engine: Engine, seed: int, save_to: str | None) -> Step:
    return steps.Ablate(engine.preprocessor(), seed, save_to)


def _captioner(engine: Engine, pool: Pool, ledger: Any) -> Step:
    # Ray shows each actor only the GPU that it holds, so that one is always "cuda".
    gpus = [str(gpu) for gpu in ray.get_gpu_ids()]
    device = "cuda" if gpus and has_cuda() else "cpu"
    # A GPU that is declared to Ray but absent from the machine is a rehearsal, run on the CPU.
    if gpus and device == "cpu" and os.path.exists("/dev/nvidiactl"):
        raise InputError("torch cannot use the GPU: install its CUDA build, or pass --device cpu")
    step = steps.CaptionJobs(engine.captioner(device, pool.threads))
    node = ray.get_runtime_context().get_node_id()
    where = {"node": node, "pid": os.getpid(), "gpus": gpus, "device": device}
    ray.get(ledger.register.remote(where | {"threads": pool.threads}))
    return step
