"""What a kind of storage provides."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from raycap.errors import InputError

CLAIM_FILE = ".claim"

Claim = Callable[[], None]
"""Called before each write. Raises if another writer has taken the folder over."""


class NotFound(InputError):
    pass


class Entry(NamedTuple):
    name: str
    """Relative to the listed folder, with forward slashes."""
    size: int
    version: str
    """Changes when the content does: an ETag or a modification time."""


class Backend(Protocol):
    def read(self, location: str) -> bytes: ...
    def read_range(self, location: str, start: int, length: int) -> bytes: ...
    def describe(self, location: str) -> Entry: ...
    def upload(self, path: Path, location: str) -> None: ...
    def write(self, location: str, data: bytes, only_if_new: bool) -> None: ...
    def delete(self, location: str) -> None: ...
    def files_under(self, folder: str) -> Iterator[Entry]: ...
    def claim(self, folder: str) -> AbstractContextManager[Claim]: ...


def in_use(folder: str) -> InputError:
    return InputError(f"{folder}: another raycap job is writing here; wait, or choose a new --out")
