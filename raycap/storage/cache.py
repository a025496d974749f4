"""Local copies and findings that all of a machine's processes share."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock


def _home(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "raycap", kind)


@contextmanager
def cache_folder(kind: str, version: str) -> Iterator[Path]:
    """Locked, so that one process fills it while the others wait."""
    (folder := _home(kind) / version).mkdir(parents=True, exist_ok=True)
    with FileLock(_home(kind) / f"{version}.lock"):
        yield folder


def recall(kind: str, key: str) -> Any:
    """None if nothing is remembered."""
    try:
        return json.loads((_home(kind) / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None


def remember(kind: str, key: str, value: Any) -> None:
    """A home that cannot be written to only costs the time to find it out again."""
    with suppress(OSError):
        _home(kind).mkdir(parents=True, exist_ok=True)
        (_home(kind) / f"{key}.json").write_text(json.dumps(value))


def remembered(kind: str, key: str, find: Callable[[], Any]) -> Any:
    if (value := recall(kind, key)) is None:
        remember(kind, key, value := find())
    return value
