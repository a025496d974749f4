"""Whether a job uses GPUs, waiting for one, and what an actor finds of its own."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util import placement_group, remove_placement_group

from raycap.captioners.engine import has_cuda
from raycap.errors import InputError, RaycapError
from raycap.execution.cluster import SIMULATED_GPUS
from raycap.spec import ComputeSpec

log = logging.getLogger(__name__)

SAY_EVERY_S = 60.0


def _name(spec: ComputeSpec) -> str:
    return f"{spec.gpu_type} GPU" if spec.gpu_type else "GPU"


def _cluster_has_gpu(spec: ComputeSpec) -> bool:
    kind = f"accelerator_type:{spec.gpu_type}" if spec.gpu_type else "GPU"
    resources = ray.cluster_resources()
    return kind in resources and resources.get("GPU", 0) >= spec.gpus_per_actor


def uses_gpus(spec: ComputeSpec, embedded: bool) -> bool:
    """Needs a Ray session."""
    has_gpus = _cluster_has_gpu(spec)
    if spec.device == "gpu" and embedded and not has_gpus:
        raise InputError(
            f"device gpu: this machine has no {_name(spec)} to give, and no cluster was named; "
            "add --device cpu to run here"
        )
    return spec.device == "gpu" or (spec.device == "auto" and has_gpus)


def wait_for_gpu(spec: ComputeSpec) -> None:
    """Asks the autoscaler for one, by reserving it for a moment."""
    wanted = {"GPU": spec.gpus_per_actor}
    if spec.gpu_type:
        wanted[f"accelerator_type:{spec.gpu_type}"] = 0.001
    group, start, pause = placement_group([wanted]), time.monotonic(), 2.0
    try:
        while not group.wait(pause):
            if (left := 60 * spec.gpu_wait - (time.monotonic() - start)) <= 0:
                raise RaycapError(
                    f"no {_name(spec)} came free in {spec.gpu_wait:g} minutes; check the cluster's "
                    "quota and its autoscaler's log, or raise --gpu-wait"
                )
            log.info("Waiting for a %s; giving up in %.1f minutes", _name(spec), left / 60)
            pause = max(1, min(SAY_EVERY_S, left))
    finally:
        remove_placement_group(group)


@contextmanager
def watching_gpus(spec: ComputeSpec) -> Iterator[None]:
    """Says so while a cluster has lost its last one."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(SAY_EVERY_S):
            if not _cluster_has_gpu(spec):
                log.info("Waiting for a %s, as the cluster has lost its last", _name(spec))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def actor_device() -> str:
    """Ray shows each actor only the GPUs that it holds, so its own is always "cuda"."""
    if not ray.get_gpu_ids():
        return "cpu"
    if has_cuda():
        return "cuda"
    if os.environ.get(SIMULATED_GPUS) == "1":
        return "cpu"
    if os.path.exists("/dev/nvidiactl"):
        raise InputError("torch cannot use the GPU: install its CUDA build, or pass --device cpu")
    raise InputError(
        "a node declares a GPU to Ray but shows none to its processes: start its container with "
        "NVIDIA_VISIBLE_DEVICES=all, or pass --device cpu"
    )
