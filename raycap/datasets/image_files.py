"""The image files under `--images`: loose, or inside the archives that they came in."""

from collections import Counter
from functools import lru_cache, partial
from typing import NamedTuple

from raycap import storage
from raycap.datasets.images import (
    IMAGE_SUFFIXES,
    MAX_FILE_BYTES,
    BadImage,
    decode_image,
    fits_both_ways,
)
from raycap.errors import InputError, RaycapError
from raycap.schema import CERTAIN, ImageRecord, Pixels
from raycap.storage import archives
from raycap.storage.overlapped import OverlappedReader


def list_images(images: str, problems: Counter[str]) -> dict[str, ImageRecord]:
    """By name. A folder's archives are opened only if it has no loose image."""
    files = [ImageRecord("", *entry) for entry in sorted(storage.files_under(images))]
    if not any(_is_image(file.file_name) for file in files):
        inside = [f"{f.file_name}/" for f in files if archives.is_archive(f.file_name)]
        files = [file for file in files if not archives.is_archive(file.file_name)]
        for prefix in [""] if archives.is_archive(images) and not (files or inside) else inside:
            found = archives.members(storage.join(images, prefix).rstrip("/"))
            files += [
                ImageRecord("", prefix + name, member.size, member.version, member=member)
                for name, member in sorted(found.items())
            ]
    # The variants that a run saved inside the image folder are not inputs.
    runs = [f.file_name.removesuffix("run.json") for f in files if f.file_name.endswith("run.json")]
    outputs = tuple(f"{run}variants/" for run in runs)
    records = {}
    for file in files:
        if not _is_image(name := file.file_name):
            problems["images: files that are not images"] += 1
        elif not "".join(name.split()).isprintable() or "\n" in name:
            raise InputError(f"{images}: rename {name!r}, which is not valid text")
        elif not name.startswith(outputs):
            records[name] = file
    if not records:
        raise InputError(f"{images}: --images needs a folder, zip or tar with images in it")
    return records


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


@lru_cache(maxsize=8)
def _index(archive: str, version: str) -> dict[str, archives.Member]:
    return archives.members(archive)


def read_image(images: str, image: ImageRecord) -> bytes:
    if image.file_size > MAX_FILE_BYTES:
        raise _Oversized(f"oversized: more than {MAX_FILE_BYTES >> 20} MB")
    if image.member:
        return archives.read_member(image.member)
    parts = (location := storage.join(images, image.file_name)).split("/")
    try:
        return storage.read(location)
    except storage.NotFound:  # a stored manifest does not say where in its archive a file is
        for end in range(1, len(parts)):
            if archives.is_archive(archive := "/".join(parts[:end])):
                index = _index(archive, storage.describe(archive).version)
                if member := index.get("/".join(parts[end:])):
                    return archives.read_member(member)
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


def _unread(error: RaycapError) -> Unread:
    if isinstance(error, _Oversized):
        return Unread(str(error), retry=False)
    return Unread(f"unreadable: {str(error).rpartition(': ')[2]}", retry=True)
