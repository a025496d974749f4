"""Times a command and watches its memory."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

RAYCAP = [sys.executable, "-m", "raycap"]


@dataclass
class Measured:
    seconds: float = 0.0
    peak_gb: float = 0.0
    """Of the whole process tree, with shared pages counted once."""
    driver_gb: float = 0.0
    driver_cpu_s: float = 0.0
    samples: list = field(default_factory=list)
    """(seconds, {process name: private GB}) every few seconds."""


def measure(command, every=3.0, env=None):
    started, measured = time.perf_counter(), Measured()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=env)
    sampled = started
    while True:
        try:
            status = process.wait(0.2)
            break
        except psutil.TimeoutExpired:
            # Often, or a peak in the last moments would be missed.
            measured.driver_gb = max(measured.driver_gb, _high_water_gb(process.pid))
            if time.perf_counter() < sampled + every:
                continue
            sampled = time.perf_counter()
            total, private = 0, {}
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    memory = member.memory_full_info()
                    total += memory.pss
                    name = "".join(member.cmdline()[:1]).removesuffix(".submit")
                    private[name] = max(private.get(name, 0), (memory.rss - memory.shared) / 1e9)
            measured.peak_gb = max(measured.peak_gb, total / 1e9)
            with suppress(psutil.Error):
                measured.driver_cpu_s = sum(process.cpu_times()[:2])
            measured.samples.append((time.perf_counter() - started, private))
    measured.seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{command} ended with status {status}")
    return measured


def _high_water_gb(pid):
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    return 0.0


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    data = os.environ.get("RAYCAP_TEST_DATA")
    arguments.add_argument("--data", type=Path, default=data, required=not data)
    return arguments
