"""Starts `raycap serve` in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def explorer(*flags, **environment):
    """Yields its URL."""
    command = [sys.executable, "-m", "raycap", "serve", *map(str, flags)]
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
