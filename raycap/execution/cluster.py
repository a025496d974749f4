"""Connects to a Ray cluster, or starts an embedded one that keeps to this machine."""

import logging
import os
import socket
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from raycap.errors import InputError, first_line
from raycap.execution.ray_internals import retries_to_log, starting_offline
from raycap.runs.interrupts import sigterm_as_interrupt

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: bind to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
SIMULATED_GPUS = "RAYCAP_SIMULATED_GPUS"
"""For tests: with 1, a GPU that is only declared to Ray computes on the CPU."""
# Where the store is, which workers need too. Credentials are never forwarded.
FORWARDED = (
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"),
    SIMULATED_GPUS,
)
ANSWER_WITHIN_S = 5
HOW_TO_GIVE_TOKEN = "set RAY_AUTH_TOKEN, or RAY_AUTH_TOKEN_PATH, to the cluster's"
OBJECT_STORE_BYTES_PER_CPU = 400 << 20
MAX_OBJECT_STORE = (8 if sys.platform == "linux" else 2) << 30  # Ray refuses more on macOS


_has_own_ray = threading.Event()
_scope = ContextVar[ExitStack | None]("one_ray", default=None)


def is_embedded(address: str | None) -> bool:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return _has_own_ray.is_set()
    return not (address or os.environ.get("RAY_ADDRESS"))


@contextmanager
def one_ray() -> Iterator[None]:
    """For several jobs in a row: the Ray that the first of them starts serves the rest."""
    with ExitStack() as stack:
        token = _scope.set(_scope.get() or stack)
        try:
            yield
        finally:
            _scope.reset(token)


def release_ray() -> None:
    """Ends the Ray that `one_ray` holds, if it holds one."""
    if stack := _scope.get():
        stack.close()


@contextmanager
def ray_session(address: str | None, packages: Sequence[str] = ()) -> Iterator[None]:
    """Uses the caller's Ray if there is one, and leaves it running."""
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            (_scope.get() or stack).enter_context(_own_ray(address, packages))
        with quiet_logs(), sigterm_as_interrupt():
            yield


@contextmanager
def _own_ray(address: str | None, packages: Sequence[str]) -> Iterator[None]:
    import ray

    with quiet_logs(), retries_to_log(), ExitStack() as stack:
        stack.callback(ray.shutdown)
        with sigterm_as_interrupt():  # which then takes back the handler that `ray.init` sets
            if is_embedded(address):
                stack.enter_context(_environment(**LOOPBACK_ONLY))
                _start_embedded()
                _has_own_ray.set()
                stack.callback(_has_own_ray.clear)
            else:
                _connect(address or os.environ["RAY_ADDRESS"], packages)
        yield


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


_QUIET: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}


def _start_embedded() -> None:
    import ray

    store_bytes = min(OBJECT_STORE_BYTES_PER_CPU * (os.cpu_count() or 1), MAX_OBJECT_STORE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with starting_offline():
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=min(store_bytes, memory // 4),
            **_QUIET,
        )


def runtime_env(packages: Sequence[str]) -> dict[str, Any]:
    """What a cluster's workers need beyond their own installation."""
    forwarded = {name: os.environ[name] for name in FORWARDED if name in os.environ}
    return {"env_vars": forwarded} | ({"pip": list(packages)} if packages else {})


def _connect(address: str, packages: Sequence[str]) -> None:
    import ray

    if address.startswith(("ray://", "http")) or "@" in address:
        raise InputError(
            f"--address {address}: give `auto` or the head's HOST:PORT from one of its nodes, "
            "or use `raycap submit`"
        )
    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray itself would try for many minutes
            socket.create_connection((host.strip("[]"), int(port)), ANSWER_WITHIN_S).close()
        # Inside a submitted job, Ray refuses settings that the job has too, even equal ones.
        with _environment(RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(address=address, runtime_env=runtime_env(packages), **_QUIET)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"--address {address}: wrong or no token; {HOW_TO_GIVE_TOKEN}") from None
    except (OSError, ValueError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: no Ray answers ({first_line(error)})") from None


@contextmanager
def quiet_logs() -> Iterator[None]:
    """Ray's console messages are dropped. Its log files are still written."""
    import ray.data  # noqa: F401  (sets up its handlers on import)

    loggers = [logging.getLogger(name) for name in ("ray", "ray.data")]
    consoles = {h for log in loggers for h in log.handlers if "Plain" in type(h).__name__}
    with ExitStack() as stack:
        for handler in consoles:
            stack.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL + 1)
        yield


@contextmanager
def data_context(stall_s: float = -1) -> Iterator[None]:
    """Ray Data settings for raycap's graphs, leaving the caller's own as they were.

    A graph that makes no progress for `stall_s` fails; by default it waits for ever.
    """
    from ray.data import DataContext

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        context = DataContext.get_current().copy()  # it warns of its own old fields
    context.enable_progress_bars = False
    context.memory_usage_poll_interval_s = None  # a thread and a walk of the page tables a call
    context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = stall_s
    context.max_consecutive_actor_init_deaths = 5  # a node can be lost while its actor starts
    with DataContext.current(context):
        yield
