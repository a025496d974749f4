"""Files on a local disk or in an object store, by location string.

A missing or forbidden input raises InputError. A transient failure raises StorageError.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from raycap.errors import InputError, StorageError
from raycap.storage.backend import Backend, Claim, Entry, NotFound

__all__ = ["Claim", "Entry", "NotFound"]

PIECE_BYTES = 64 << 20
SCHEMES = ("s3://", "gs://", "az://", "hf://")


def is_remote(location: str) -> bool:
    return location.startswith(SCHEMES)


def absolute(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location, which every node of a cluster reads alike."""
    location = os.fspath(location)
    if found := re.match(r"([a-z][a-z0-9]+)://", location, re.IGNORECASE):
        if (scheme := found[0].lower()) not in SCHEMES:
            raise InputError(f"{found[0]}...: a path is local or starts with {', '.join(SCHEMES)}")
        if (
            "@" in location[found.end() :].split("/")[0]
            or "?sv=" in location
            or "&sig=" in location
        ):
            raise InputError(
                f"{scheme}...: give credentials through the environment, not in a path"
            )
        return scheme + location[found.end() :].rstrip("/")
    return os.path.abspath(os.path.expanduser(location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def _backend(location: str) -> Backend:
    if location.startswith("s3://"):
        from raycap.storage.s3 import shared_s3

        return shared_s3()
    if is_remote(location):
        from raycap.storage.other_stores import OtherStore

        return OtherStore()
    from raycap.storage.local import Disk

    return Disk()


def read(location: str) -> bytes:
    return _backend(location).read(location)


def copy_to_disk(location: str, path: Path) -> None:
    """For a file that may be too large to hold."""
    try:
        with path.open("wb") as file:
            for start in range(0, describe(location).size, PIECE_BYTES):
                file.write(read_range(location, start, PIECE_BYTES))
    except OSError as error:
        raise StorageError(f"{path}: cannot write ({error.strerror})") from error


def read_range(location: str, start: int, length: int) -> bytes:
    """Less than `length` at the file's end."""
    return _backend(location).read_range(location, start, length)


def describe(location: str) -> Entry:
    return _backend(location).describe(location)


def read_if_present(location: str) -> bytes | None:
    try:
        return read(location)
    except NotFound:
        return None


def write(location: str, data: bytes, *, only_if_new: bool = False) -> None:
    """The file appears whole or not at all."""
    _backend(location).write(location, data, only_if_new)


def exists(location: str) -> bool:
    try:
        return bool(describe(location))
    except NotFound:
        return False


def upload(path: Path, location: str) -> None:
    """Moves a local file of any size. It appears whole or not at all."""
    _backend(location).upload(path, location)


def delete(location: str) -> None:
    _backend(location).delete(location)


def files_under(folder: str) -> Iterator[Entry]:
    """Every file at any depth, but for hidden ones. Nothing if `folder` is no folder."""
    return _backend(folder).files_under(folder)


def claim(folder: str) -> AbstractContextManager[Claim]:
    """Makes this process the folder's only writer. A dead writer's claim is taken over."""
    return _backend(folder).claim(folder)
