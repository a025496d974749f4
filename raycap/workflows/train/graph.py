"""Training on Ray: one worker as a task, and several through Ray Train."""

import logging
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.util.queue import Queue

from raycap.errors import InputError, RaycapError
from raycap.execution.cluster import is_embedded, ray_session
from raycap.execution.gpus import actor_device, uses_gpus, wait_for_gpu
from raycap.execution.pools import CPU_CAPTIONER_THREADS, GPU_CAPTIONER_THREADS
from raycap.progress import progress
from raycap.runs.actor_log import ActorLog
from raycap.workflows.train.options import TrainSpec
from raycap.workflows.train.train_config import TrainConfig, TrainResult

log = logging.getLogger(__name__)

MAX_RESTARTS = 3


def learn(config: TrainConfig, spec: TrainSpec, actor_log: ActorLog) -> TrainResult:
    """A lost worker restarts the group from the last epoch's checkpoint."""
    embedded = is_embedded(spec.address)
    with ray_session(spec.address, spec.packages):
        on_gpus, messages = uses_gpus(spec, embedded), Queue(actor_options={"num_cpus": 0})
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        threads = max(1, min(CPU_CAPTIONER_THREADS, max(cores), sum(cores) // spec.workers))
        if on_gpus and not embedded:
            wait_for_gpu(spec)
        room = ray.cluster_resources().get("GPU" if on_gpus else "CPU", 0)
        if embedded and spec.workers > room:
            raise InputError(f"--workers {spec.workers}: this machine has room for {room:g}")
        given = {
            "config": ray.put(config),
            "threads": GPU_CAPTIONER_THREADS if on_gpus else threads,
            "messages": messages,
        }
        needs: dict[str, Any] = {"num_cpus": 0 if on_gpus else threads, "num_gpus": int(on_gpus)}
        needs["accelerator_type"] = spec.gpu_type if on_gpus else None
        if spec.workers == 1:
            fit = partial(_alone, given, needs)
        else:
            fit = partial(_in_group, given, needs, spec.workers, embedded)
        # Off the main thread, where Ray Train would take Ctrl-C for itself.
        threading.Thread(target=_fit, args=(fit, messages, actor_log), daemon=True).start()
        return _follow(messages, config.corpus_epochs + config.epochs)


def _alone(given: dict[str, Any], needs: dict[str, Any]) -> None:
    """Ray Train's own processes would take longer to start and stop than a small training."""
    task = ray.remote(max_calls=1, max_retries=MAX_RESTARTS, retry_exceptions=True, **needs)(_work)
    ray.get(task.remote(given))


def _in_group(given: dict[str, Any], needs: dict[str, Any], workers: int, embedded: bool) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    on_loopback = {"GLOO_SOCKET_IFNAME": "lo"} if embedded and sys.platform == "linux" else {}
    with tempfile.TemporaryDirectory() as scratch:
        TorchTrainer(
            _work,
            train_loop_config=given,
            scaling_config=ScalingConfig(
                num_workers=workers,
                use_gpu=bool(needs["num_gpus"]),
                accelerator_type=needs["accelerator_type"],
                resources_per_worker={"CPU": needs["num_cpus"], "GPU": needs["num_gpus"]},
            ),
            run_config=RunConfig(
                storage_path=scratch,
                failure_config=FailureConfig(MAX_RESTARTS),
                worker_runtime_env={"env_vars": on_loopback},
            ),
        ).fit()


def _fit(fit: Callable[[], None], messages: Queue, actor_log: ActorLog) -> None:
    try:
        fit()
        messages.put(None)
    except Exception as error:
        if ray.is_initialized():  # or it was stopped, and no one is listening
            actor_log.add([traceback.format_exc()])
            cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
            messages.put(RaycapError(f"the training failed ({cause:.300})"))


def _follow(messages: Queue, epochs: int) -> TrainResult:
    done, result = 0, None
    with progress(epochs, "epochs") as advance:
        while (message := messages.get()) is not None:
            if isinstance(message, RaycapError):
                raise message
            if isinstance(message, TrainResult):
                result = message
                continue
            held_out = message["validation_loss"]
            also = "on text alone" if held_out is None else f"validation {held_out:.3f}"
            log.info("Epoch %d: loss %.3f, %s", message["epoch"], message["train_loss"], also)
            advance(message["epoch"] - done)
            done = message["epoch"]
    if result is None:
        raise RaycapError("the training ended with no result")
    return result


def _work(given: dict[str, Any]) -> None:
    from torch import distributed

    from raycap.workflows.train.loop import train

    messages = given["messages"]
    try:
        learned = train(ray.get(given["config"]), actor_device(), given["threads"], messages.put)
    except RaycapError as error:  # trying again would not help
        messages.put(error)
        return
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        messages.put(learned)
