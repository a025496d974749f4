"""The image files under `--images`: loose, or inside the archives or shards that they came in."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from raycap import storage
from raycap.datasets.image_table import FILE_COLUMNS, ImageTable
from raycap.datasets.images import (
    IMAGE_SUFFIXES,
    MAX_FILE_BYTES,
    BadImage,
    decode_image,
    fits_both_ways,
)
from raycap.datasets.parquet_images import Cell, cells, is_parquet_file, read_cell
from raycap.errors import InputError, RaycapError
from raycap.schema import CERTAIN, ImageRecord, Pixels
from raycap.storage import archives
from raycap.storage.overlapped import OverlappedReader

FILES_AT_ONCE = 64


def list_files(location: str, is_wanted: Callable[[str], bool]) -> list[ImageRecord]:
    """In order. A folder's archives and shards are opened only if no loose file is wanted."""
    return list(chain.from_iterable(files_by_archive(location, is_wanted)))


def files_by_archive(
    location: str, is_wanted: Callable[[str], bool]
) -> Iterator[list[ImageRecord]]:
    for listing in _listings(location, is_wanted):
        yield [_record(name, entry) for name, entry in listing]


Listing = list[tuple[str, storage.Entry | archives.Member | Cell]]


def _listings(location: str, is_wanted: Callable[[str], bool]) -> Iterator[Listing]:
    """The loose files by name, and then those of each archive."""
    loose: Listing = [(entry.name, entry) for entry in sorted(storage.files_under(location))]
    if any(is_wanted(name) for name, _ in loose):
        yield loose
        return
    inside = [f"{name}/" for name, _ in loose if _holds_files(name)]
    yield [(name, entry) for name, entry in loose if not _holds_files(name)]
    for prefix in [""] if _holds_files(location) and not loose else inside:
        found = _members(storage.join(location, prefix).rstrip("/"))
        yield [(prefix + name, member) for name, member in sorted(found.items())]


def _record(name: str, entry: storage.Entry | archives.Member | Cell) -> ImageRecord:
    member = None if isinstance(entry, storage.Entry) else entry
    return ImageRecord("", name, getattr(entry, "size", 0), entry.version, member=member)


def _holds_files(name: str) -> bool:
    return archives.is_archive(name) or is_parquet_file(name)


def _members(archive: str) -> Mapping[str, archives.Member | Cell]:
    return cells(archive) if is_parquet_file(archive) else archives.members(archive)


def list_images(images: str, problems: Counter[str]) -> ImageTable:
    def among(listing: Listing) -> Iterator[ImageRecord]:
        # The variants that a run saved inside the image folder are not inputs.
        runs = [name.removesuffix("run.json") for name, _ in listing if name.endswith("run.json")]
        outputs = tuple(f"{run}variants/" for run in runs)
        for name, entry in listing:
            if not (isinstance(entry, Cell) or is_image(name)):
                problems["images: files that are not images"] += 1
            elif not "".join(name.split()).isprintable() or "\n" in name:
                raise InputError(f"{images}: rename {name!r}, which is not valid text")
            elif not name.startswith(outputs):
                yield _record(name, entry)

    found = chain.from_iterable(map(among, _listings(images, is_image)))
    if not (table := ImageTable.of(found, FILE_COLUMNS)):
        raise InputError(
            f"{images}: --images needs a folder, zip, tar or Parquet file with images in it"
        )
    return table


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


@lru_cache(maxsize=8)
def _index(archive: str, version: str) -> Mapping[str, archives.Member | Cell]:
    return _members(archive)


def _read_member(member: archives.Member | Cell) -> bytes:
    return read_cell(member) if isinstance(member, Cell) else archives.read_member(member)


def stored_size(image: ImageRecord) -> int:
    """That of an image in a Parquet file is known only roughly until it is read."""
    return image.member.typical_size if isinstance(image.member, Cell) else image.file_size


def stored_order(image: ImageRecord) -> tuple[Any, ...]:
    """Equal for files that are as quick to read in any order."""
    return image.member if isinstance(image.member, Cell) else ()


def read_image(images: str, image: ImageRecord) -> bytes:
    if image.file_size > MAX_FILE_BYTES:
        raise _Oversized(f"oversized: more than {MAX_FILE_BYTES >> 20} MB")
    if image.member:
        return _read_member(image.member)
    parts = (location := storage.join(images, image.file_name)).split("/")
    try:
        return storage.read(location)
    except storage.NotFound:  # a stored manifest does not say where in its archive a file is
        for end in range(1, len(parts)):
            if _holds_files(archive := "/".join(parts[:end])):
                index = _index(archive, storage.describe(archive).version)
                if member := index.get("/".join(parts[end:])):
                    if isinstance(member, Cell) and image.version not in ("", member.version):
                        raise InputError(f"{archive}: it has changed since the run") from None
                    return _read_member(member)
        raise


def pixels_of(data: bytes, image: ImageRecord) -> Pixels:
    return decode_image(data, image.sizes, upright=image.upright, exif=image.exif)


def orientation_of(data: bytes, image: ImageRecord) -> str:
    """`upright` or `stored` where nothing tells which was annotated, and else `certain`."""
    if image.upright or not fits_both_ways(data, image.sizes):
        return CERTAIN
    return image.exif or "upright"


def load_photo(location: str) -> Pixels:
    try:
        return decode_image(storage.read(storage.absolute(location)))
    except BadImage as error:
        raise InputError(f"{location}: {error}") from None


class _Oversized(InputError):
    pass


class Unread(NamedTuple):
    reason: str
    retry: bool


class ImageReader:
    def __init__(self, images: str) -> None:
        self._read, self._reader = partial(read_image, images), OverlappedReader()

    def __call__(self, files: list[ImageRecord]) -> list[bytes | Unread]:
        found = self._reader.read(self._read, files)
        return [_unread(data) if isinstance(data, RaycapError) else data for data in found]


def read_files(location: str, files: list[ImageRecord]) -> Iterator[bytes]:
    """Of files that must all be there."""
    reader = OverlappedReader()
    for start in range(0, len(files), FILES_AT_ONCE):
        for data in reader.read(
            partial(read_image, location), files[start : start + FILES_AT_ONCE]
        ):
            if isinstance(data, RaycapError):
                raise data
            yield data


def _unread(error: RaycapError) -> Unread:
    if isinstance(error, _Oversized):
        return Unread(str(error), retry=False)
    return Unread(f"unreadable: {str(error).rpartition(': ')[2]}", retry=True)
