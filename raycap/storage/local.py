"""Local and mounted file systems."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raycap.errors import InputError, StorageError
from raycap.storage.backend import CLAIM_FILE, Claim, Entry, NotFound, in_use


@contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"{location}: no such file") from None
    except IsADirectoryError:
        raise NotFound(f"{location}: a folder, where a file is needed") from None
    except PermissionError:
        raise InputError(f"{location}: permission denied") from None
    except OSError as error:
        raise StorageError(f"{location}: cannot read ({error.strerror})") from error


class Disk:
    def read(self, location: str) -> bytes:
        with _reading(location):
            return Path(location).read_bytes()

    def read_range(self, location: str, start: int, length: int) -> bytes:
        with _reading(location), open(location, "rb") as file:
            file.seek(start)
            return file.read(length)

    def describe(self, location: str) -> Entry:
        with _reading(location):
            stat = os.stat(location)
        return Entry(os.path.basename(location), stat.st_size, str(stat.st_mtime_ns))

    def upload(self, path: Path, location: str) -> None:
        try:
            path.replace(location)
        except OSError as error:
            raise StorageError(f"{location}: cannot write ({error.strerror})") from error

    def write(self, location: str, data: bytes, only_if_new: bool) -> None:
        path = Path(location)
        # Parquet readers pass over names that start with a dot.
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            if only_if_new and path.exists():
                raise StorageError(f"{location}: another writer made this file first")
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise StorageError(f"{location}: cannot write ({error.strerror})") from error
        finally:
            with suppress(OSError):
                draft.unlink()

    def delete(self, location: str) -> None:
        try:
            Path(location).unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"{location}: cannot delete ({error.strerror})") from error

    def files_under(self, folder: str) -> Iterator[Entry]:
        if os.path.isdir(folder):
            yield from self._walk(folder, "", frozenset())

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[Entry]:
        if (real := os.path.realpath(folder)) in above:  # a link back up the tree
            return
        try:
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        except OSError as error:
            raise InputError(f"{folder}: cannot list ({error.strerror})") from None
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() or entry.is_symlink():
                # A broken link is listed too, and fails when it is read.
                stat = entry.stat(follow_symlinks=entry.is_file())
                yield Entry(prefix + entry.name, stat.st_size, str(stat.st_mtime_ns))

    @contextmanager
    def claim(self, folder: str) -> Iterator[Claim]:
        try:
            os.makedirs(folder, exist_ok=True)
            lock = Path(folder, CLAIM_FILE).open("a")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{folder}: cannot write here ({error.strerror})") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # ends with its process
            except BlockingIOError:
                raise in_use(folder) from None
            yield lambda: None
