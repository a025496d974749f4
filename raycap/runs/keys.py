"""The part of a row's key that stands for its image's file."""

from raycap.schema import ImageRecord
from raycap.seeding import digest


def file_key(fingerprint: str, image: ImageRecord) -> str:
    file = image.file_name, image.file_size, image.version, image.sizes
    return digest(fingerprint, *file, "upright") if image.upright else digest(fingerprint, *file)


def oriented_key(fingerprint: str, image: ImageRecord) -> str:
    """For rows that are cheap enough to be made again whenever --exif may matter."""
    if not image.upright and (image.sizes or image.exif == "stored"):
        fingerprint = digest(fingerprint, image.exif or "upright")
    return file_key(fingerprint, image)
