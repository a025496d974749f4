"""Starts `raycap serve` in a process of its own."""

import os
import subprocess
from contextlib import contextmanager

from benchmarks.measuring import RAYCAP


@contextmanager
def explorer(*flags, **environment):
    """Yields its URL."""
    command = [*RAYCAP, "serve", *map(str, flags)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as server:
        try:
            ready = server.stdout.readline()
            assert ready.startswith("Serving on "), "the server did not start"
            yield ready.split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0
