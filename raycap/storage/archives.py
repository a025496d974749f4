"""The files inside a zip or a tar, read in place. No member's name ever becomes a path."""

import gzip
import io
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from raycap import storage
from raycap.errors import InputError, StorageError, first_line
from raycap.seeding import digest
from raycap.storage.cache import cache_folder

GZIPPED = (".tar.gz", ".tgz")
SUFFIXES = (".zip", ".tar", *GZIPPED)
ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
# Photos hardly compress, and bitmaps by a tenth of this.
MAX_EXPANSION, ANY_ARCHIVE_MAY_FILL = 100, 1 << 30
REMOTE_BUFFER = 4 << 20


class Member(NamedTuple):
    archive: str
    stamp: str
    """The archive's own version."""
    offset: int
    size: int
    zipped: zipfile.ZipInfo | None = None

    @property
    def version(self) -> str:
        """A tar keeps no checksum of a member's content."""
        return f"{self.zipped.CRC:08x}" if self.zipped else self.stamp


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def members(archive: str) -> dict[str, Member]:
    """Regular files by name, but for hidden ones, and so for any behind `..`."""
    stamp = storage.describe(archive).version
    with _reading(archive):
        if archive.lower().endswith(".zip"):
            found = {
                info.filename: Member(archive, stamp, info.header_offset, info.file_size, info)
                for info in _zip_index(archive)
                if not info.is_dir()
            }
        else:
            with tarfile.open(fileobj=_open(_plain_tar(archive, stamp)), mode="r:") as tar:
                found = {
                    info.name: Member(archive, stamp, info.offset_data, info.size)
                    for info in tar
                    if info.isreg()
                }
    paths = {PurePosixPath(name.replace("\\", "/").lstrip("/")): m for name, m in found.items()}
    return {
        str(path): member
        for path, member in paths.items()
        if not any(part.startswith(".") for part in path.parts)
    }


def read_member(member: Member) -> bytes:
    archive, stamp, offset, size, zipped = member
    with _reading(archive):
        if zipped is None:
            return storage.read_range(_plain_tar(archive, stamp), offset, size)
        if zipped.flag_bits & 1:
            raise InputError(f"{archive}: it is encrypted")
        lengths = ZIP_HEADER.unpack(storage.read_range(archive, offset, ZIP_HEADER.size))
        start = offset + ZIP_HEADER.size + sum(lengths)
        packed = storage.read_range(archive, start, max(1, zipped.compress_size))
        return zipfile.ZipExtFile(io.BytesIO(packed), "r", zipped).read(size)


def _zip_index(archive: str) -> list[zipfile.ZipInfo]:
    with suppress(UnicodeDecodeError):  # macOS writes UTF-8 names and does not say so
        return zipfile.ZipFile(_open(archive), metadata_encoding="utf-8").infolist()
    return zipfile.ZipFile(_open(archive)).infolist()


def _plain_tar(archive: str, stamp: str) -> str:
    """A gzipped tar cannot be read in the middle, so each machine unpacks it to one plain tar."""
    if not archive.lower().endswith(GZIPPED):
        return archive
    with cache_folder("archives", digest(archive, stamp)) as folder:
        if not (plain := folder / "plain.tar").exists():
            limit = max(ANY_ARCHIVE_MAY_FILL, MAX_EXPANSION * storage.describe(archive).size)
            try:
                with gzip.open(_open(archive)) as source, (folder / "draft").open("wb") as target:
                    while target.write(source.read(1 << 24)):
                        if target.tell() > limit:
                            raise InputError(f"{archive}: it unpacks to over {limit >> 30} GB")
                (folder / "draft").replace(plain)
            finally:
                (folder / "draft").unlink(missing_ok=True)
    return str(plain)


@contextmanager
def _reading(archive: str) -> Iterator[None]:
    damage = zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, struct.error
    try:
        yield
    except (*damage, EOFError, NotImplementedError) as error:
        cause = first_line(error)
        raise InputError(f"{archive}: a damaged or incomplete archive ({cause})") from None
    except OSError as error:
        raise StorageError(f"{archive}: cannot unpack ({error.strerror})") from error


def _open(location: str) -> io.BufferedReader:
    buffer = REMOTE_BUFFER if storage.is_remote(location) else io.DEFAULT_BUFFER_SIZE
    return io.BufferedReader(Ranges(location), buffer)


class Ranges(io.RawIOBase):
    """A file in any store, of which only what is asked for is read."""

    def __init__(self, location: str) -> None:
        self._location, self._size, self._at = location, storage.describe(location).size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        data = storage.read_range(self._location, self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
