"""`gs://`, `az://` and `hf://`, through fsspec, for reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import fsspec

from raycap.errors import InputError, StorageError, missing_extra
from raycap.storage.backend import Entry, NotFound

# What each store calls the mark of a file's content, the surest first.
VERSIONS = ("md5Hash", "blob_id", "etag", "created")


def refuse_writing(location: str) -> NoReturn:
    raise InputError(f"{location}: raycap only reads there; write to a folder or to s3://")


@contextmanager
def _opened(location: str) -> Iterator[tuple[Any, str]]:
    try:
        yield fsspec.core.url_to_fs(location)
    except ImportError:
        raise missing_extra(location, "stores") from None
    except (FileNotFoundError, IsADirectoryError):
        raise NotFound(f"{location}: no such file") from None
    except PermissionError:
        raise InputError(f"{location}: permission denied") from None
    except Exception as error:  # each library has its own, whose text may hold a token
        raise StorageError(f"{location}: cannot read ({type(error).__name__})") from None


def _entry(name: str, info: dict[str, Any]) -> Entry:
    return Entry(name, info["size"], str(next(filter(None, map(info.get, VERSIONS)), "")))


class OtherStore:
    def read(self, location: str) -> bytes:
        with _opened(location) as (store, path):
            return store.cat_file(path)

    def read_range(self, location: str, start: int, length: int) -> bytes:
        with _opened(location) as (store, path):
            return store.cat_file(path, start=start, end=start + length)

    def describe(self, location: str) -> Entry:
        with _opened(location) as (store, path):
            if (info := store.info(path))["type"] != "file":
                raise IsADirectoryError
            return _entry(location.rpartition("/")[2], info)

    def files_under(self, folder: str) -> Iterator[Entry]:
        with _opened(folder) as (store, path):
            found = store.find(path, detail=True) if store.isdir(path) else {}
        for whole, info in found.items():
            name = whole.removeprefix(path.rstrip("/") + "/")
            if all(part and not part.startswith(".") for part in name.split("/")):
                yield _entry(name, info)

    def upload(self, path: Any, location: str) -> NoReturn:
        refuse_writing(location)

    def write(self, location: str, data: bytes, only_if_new: bool) -> NoReturn:
        refuse_writing(location)

    def delete(self, location: str) -> NoReturn:
        refuse_writing(location)

    def claim(self, folder: str) -> NoReturn:
        refuse_writing(folder)
