"""The Ray Data graph of every job: read and prepare on CPUs, run a model, score."""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.data import ActorPoolStrategy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raycap.captioners.engine import has_cuda
from raycap.errors import InputError, RaycapError, first_line
from raycap.execution.blocks import from_block, to_block
from raycap.execution.cluster import data_context
from raycap.execution.pools import Pool, size_pools
from raycap.execution.stage import Ledger, Stage
from raycap.execution.work import Step, Steps, WorkUnit, completing, decoding
from raycap.plugins import Parcel
from raycap.spec import ComputeSpec

log = logging.getLogger(__name__)

LOG_EVERY_S = 30.0


class GraphLost(RaycapError):
    """Ray could not recover from a loss. The rows that are left can go through a new graph."""


def uses_gpus(spec: ComputeSpec, embedded: bool) -> bool:
    """Needs a Ray session."""
    kind = f"accelerator_type:{spec.gpu_type}" if spec.gpu_type else "GPU"
    resources = ray.cluster_resources()
    has_gpus = kind in resources and resources.get("GPU", 0) >= spec.gpus_per_actor
    if spec.device == "gpu" and not has_gpus:
        wanted = f"{spec.gpu_type} GPU" if spec.gpu_type else "GPU"
        if embedded:
            raise InputError(
                f"device gpu: this machine has no {wanted} to give, and no cluster was named; "
                "add --device cpu to run here"
            )
        log.info("Waiting for a %s to join the cluster", wanted)
    return spec.device == "gpu" or (spec.device == "auto" and has_gpus)


class Graph:
    """Needs a Ray session."""

    def __init__(
        self, spec: ComputeSpec, steps: Steps, embedded: bool, on_log: Callable[[list[str]], None]
    ) -> None:
        """`on_log` is given the actors' tracebacks and warnings."""
        self._on_log = on_log
        self._spec, self._steps, self._embedded = spec, steps, embedded
        self._use_gpus = steps.needs_gpu and not steps.model_is_remote and uses_gpus(spec, embedded)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ledger = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Ledger)
        self._ledger: Any = ledger.options(scheduling_strategy=here).remote()

    def model_actors(self) -> list[dict[str, Any]]:
        """Where each actor that held the model ran."""
        return ray.get(self._ledger.actors.remote())

    def run(self, packets: Iterable[list[Any]]) -> Generator[list[WorkUnit], None, None]:
        spec, steps = self._spec, self._steps
        blocks = [to_block(packet) for packet in packets]
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pools = size_pools(
            nodes, len(blocks), spec, use_gpus=self._use_gpus, can_grow=not self._embedded
        )
        # One client, so that its bound on concurrent requests is the whole job's.
        model_pool = Pool(1) if steps.model_is_remote else pools.caption
        stages: list[tuple[str, Pool, Callable[[], Step]]] = [
            (steps.first_name, pools.ablate, partial(decoding, steps.prepare)),
            (steps.name, model_pool, partial(_with_model, steps.model, model_pool, self._ledger)),
        ]
        if steps.score:
            stages.append(("score", pools.score, steps.score))
        with data_context():
            dataset = ray.data.from_blocks(blocks)
            del blocks
            for place, (name, pool, build) in enumerate(stages):
                images = steps.images if place == 0 else None
                calls = 2 if images else 1
                gpu_type = {"accelerator_type": spec.gpu_type} if spec.gpu_type else {}
                dataset = dataset.map_batches(
                    type(name.title(), (Stage,), {}),  # the name that Ray's dashboard shows
                    fn_constructor_args=(name, build, self._ledger, images, Parcel.pack()),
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
                    **(gpu_type if pool.gpus else {}),
                )
        log_due = 0.0
        try:
            for block in dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                if time.monotonic() > log_due:
                    self._pass_log_on()
                    log_due = time.monotonic() + LOG_EVERY_S
                yield from_block(block)
        except ray.exceptions.RayError as error:
            self._on_log([f"Ray gave up: {error}"])
            raise GraphLost(f"Ray gave up: {first_line(error)}") from error
        finally:
            self._pass_log_on()

    def _pass_log_on(self) -> None:
        with suppress(ray.exceptions.RayError):  # a broken cluster must not hold the exit up
            self._on_log(ray.get(self._ledger.take_log.remote(), timeout=LOG_EVERY_S))


def actor_device() -> str:
    """Ray shows each actor only the GPUs that it holds, so its own is always "cuda"."""
    if not ray.get_gpu_ids():
        return "cpu"
    if has_cuda():
        return "cuda"
    if os.path.exists("/dev/nvidiactl"):
        raise InputError("torch cannot use the GPU: install its CUDA build, or pass --device cpu")
    return "cpu"  # a simulated GPU: declared to Ray, but absent from the machine


def _with_model(build: Callable[[str, int], Step], pool: Pool, ledger: Any) -> Step:
    step = build(device := actor_device(), pool.threads)
    where = {
        "node": ray.get_runtime_context().get_node_id(),
        "pid": os.getpid(),
        "gpus": [str(gpu) for gpu in ray.get_gpu_ids()],
        "device": device,
        "threads": pool.threads,
    }
    ray.get(ledger.register.remote(where))
    return partial(completing, step)
