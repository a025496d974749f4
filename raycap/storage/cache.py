"""Local copies that all of a machine's actors share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def cache_folder(kind: str, version: str) -> Iterator[Path]:
    """Locked, so that one process fills it while the others wait."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "raycap", kind)
    (folder := home / version).mkdir(parents=True, exist_ok=True)
    with FileLock(home / f"{version}.lock"):
        yield folder
