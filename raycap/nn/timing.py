"""Chooses between ways to compute one thing by timing them, once for each machine."""

import logging
import os
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import torch

from raycap.errors import first_line
from raycap.seeding import digest
from raycap.storage.cache import recall, remember

log = logging.getLogger(__name__)

ROUNDS = 5
# Another way must take at most this share of the time of torch's own, so noise decides nothing.
MARGIN = 0.95
INSTRUCTION_LIMITS = ("ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")

Ways = Mapping[str, Callable[[], object]]


def processor(device: str) -> str:
    """Its name, with all else that decides which of its instructions run."""
    if device == "cuda":
        return torch.cuda.get_device_name()
    name = platform.machine()
    with suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    limits = [os.environ[limit] for limit in INSTRUCTION_LIMITS if limit in os.environ]
    return ", ".join([name, torch.backends.cpu.get_cpu_capability(), *limits])


def fastest(task: str, device: str, prepare: Callable[[], Ways]) -> str:
    """The name of the best of the ways that `prepare` gives. The first is torch's own."""
    code = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
    key = digest(task, processor(device), str(torch.__version__), code)
    if best := recall("timings", key):
        return best
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as the workers compute
    try:
        with torch.inference_mode(), torch.random.fork_rng([]):
            ways = prepare()
            working = {name: way for name, way in ways.items() if _works(task, name, way)}
            rounds = [[_seconds(way, device) for way in working.values()] for _ in range(ROUNDS)]
    finally:
        torch.set_num_threads(threads)
    own = next(iter(ways))
    seconds = dict(zip(working, map(min, zip(*rounds, strict=True)), strict=True))
    best = min(
        seconds, key=lambda name: seconds[name] * (MARGIN if name == own else 1), default=own
    )
    if len(working) == len(ways):  # what failed may be mended
        remember("timings", key, best)
    return best


def _works(task: str, name: str, way: Callable[[], object]) -> bool:
    try:
        way()
    except Exception as error:  # such as on a GPU without bf16
        log.warning("The %s %s is not used here (%.200s)", name, task, first_line(error))
        return False
    return True


def _seconds(way: Callable[[], object], device: str) -> float:
    if device == "cuda":
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        way()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000
    started = time.thread_time()  # which other processes do not lengthen
    way()
    return time.thread_time() - started
