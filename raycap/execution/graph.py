"""The Ray Data graph of every job: read and prepare on CPUs, run a model, score."""

import logging
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import ray
from ray.data import ActorPoolStrategy
from ray.data.exceptions import ExecutionTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raycap.captioners.engine import PathRejected
from raycap.errors import RaycapError, first_line
from raycap.execution.blocks import from_block, to_block, to_small_block
from raycap.execution.cluster import data_context
from raycap.execution.gpus import actor_device, uses_gpus, wait_for_gpu, watching_gpus
from raycap.execution.ledger import Ledger
from raycap.execution.pools import Pool, remote_pool, size_pools
from raycap.execution.ray_internals import forget_block_stats
from raycap.execution.stage import Stage, Unpack
from raycap.execution.work import Portion, Step, Steps, WorkUnit, completing, decoding
from raycap.plugins import Parcel
from raycap.spec import ComputeSpec

log = logging.getLogger(__name__)

LOG_EVERY_S = 30.0
MIN_STALL_S = 3600.0  # a new node may have a large model to fetch


class GraphLost(RaycapError):
    """This graph cannot go on. The rows that are left can go through a new one."""


class Graph:
    """Needs a Ray session."""

    def __init__(
        self, spec: ComputeSpec, steps: Steps, embedded: bool, on_log: Callable[[list[str]], None]
    ) -> None:
        """`on_log` is given the actors' tracebacks and warnings."""
        self._on_log, self._rejection = on_log, dict[str, str]()
        self._spec, self._steps, self._embedded = spec, steps, embedded
        self._use_gpus = steps.needs_gpu and not steps.remote_requests and uses_gpus(spec, embedded)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ledger = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Ledger)
        self._ledger: Any = ledger.options(scheduling_strategy=here).remote()

    def model_actors(self) -> list[dict[str, Any]]:
        """Where each actor that held the model ran."""
        return [actor | self._rejection for actor in ray.get(self._ledger.actors.remote())]

    def run(self, portions: Iterable[Portion]) -> Generator[list[WorkUnit], None, None]:
        """An actor unpacks them as the graph has room. A lone one is not worth an actor."""
        spec, steps, waiting = self._spec, self._steps, iter(portions)
        first = list(islice(waiting, 2))
        if is_lazy := len(first) > 1:
            blocks = list(map(to_small_block, chain(first, waiting)))
        else:
            blocks = [to_block(packet) for one in first for packet in steps.packets(one)]
        packets = sys.maxsize if is_lazy else len(blocks)
        may_lack_gpus = self._use_gpus and not self._embedded
        if may_lack_gpus:
            wait_for_gpu(spec)
        pools = size_pools(
            [node["Resources"] for node in ray.nodes() if node["Alive"]],
            packets,
            spec,
            use_gpus=self._use_gpus,
            can_grow=not self._embedded,
            model_bytes=steps.model_bytes(),
        )
        model_pool = pools.caption
        if steps.remote_requests:
            model_pool = remote_pool(steps.remote_requests, packets)
        with_model = partial(_with_model, steps.model, steps.path, model_pool, self._ledger)
        stages: list[tuple[str, Pool, Callable[[], Step]]] = [
            (steps.first_name, pools.ablate, partial(decoding, steps.prepare)),
            (steps.name, model_pool, with_model),
        ]
        if steps.score:
            stages.append(("score", pools.score, steps.score))
        with data_context(max(60 * spec.gpu_wait, MIN_STALL_S) if may_lack_gpus else -1):
            dataset = ray.data.from_blocks(blocks)
            del blocks
            if is_lazy:
                dataset.context.target_max_block_size = 1  # or packets would be glued together
                dataset = dataset.map_batches(
                    Unpack,
                    fn_constructor_args=(steps, Parcel.pack()),
                    batch_format="pyarrow",
                    batch_size=1,
                    num_cpus=0,
                    compute=ActorPoolStrategy(size=1, max_tasks_in_flight_per_actor=1),
                )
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
                    memory=pool.memory,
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
            with watching_gpus(spec) if may_lack_gpus else nullcontext():
                for block in dataset.iter_batches(
                    batch_size=None, batch_format="pyarrow", prefetch_batches=0
                ):
                    if time.monotonic() > log_due:
                        self._pass_log_on()
                        log_due = time.monotonic() + LOG_EVERY_S
                    forget_block_stats(dataset)
                    yield from_block(block)
        except PathRejected as rejection:
            assert steps.fallback
            self._steps, self._rejection = steps.fallback(), {"why": str(rejection)}
            raise GraphLost(str(rejection)) from rejection
        except (ray.exceptions.RayError, ExecutionTimeoutError) as error:
            self._on_log([f"Ray gave up: {error}"])
            cause = getattr(error, "cause", error)  # a task's error begins with its actor's address
            raise GraphLost(f"Ray gave up: {first_line(cause)}") from error
        finally:
            self._pass_log_on()

    def _pass_log_on(self) -> None:
        with suppress(ray.exceptions.RayError):  # a broken cluster must not hold the exit up
            self._on_log(ray.get(self._ledger.take_log.remote(), timeout=LOG_EVERY_S))


def _with_model(
    build: Callable[[str, int], Step], path: str | None, pool: Pool, ledger: Any
) -> Step:
    step = build(device := actor_device(), pool.threads)
    where = {
        "node": ray.get_runtime_context().get_node_id(),
        "pid": os.getpid(),
        "gpus": [str(gpu) for gpu in ray.get_gpu_ids()],
        "device": device,
        "threads": pool.threads,
        "path": path,
    }
    ray.get(ledger.register.remote(where))
    return partial(completing, step)
