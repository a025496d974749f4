"""Image bytes into RGB pixels that agree with their annotations."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

from raycap.errors import first_line
from raycap.schema import Pixels

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 256 << 20
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".jif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".avif", ".heic", ".heif", ".hif"),
)
Size = tuple[int, int]

register_heif_opener()


class BadImage(Exception):
    """Its text is the reason in the image's error rows."""


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Only its header has been read. Whatever is wrong with it is raised as BadImage."""
    too_large = f"oversized: more than {MAX_PIXELS // 10**6} megapixels"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(too_large)
        yield image
    except Image.DecompressionBombError:
        raise BadImage(too_large) from None
    except Image.UnidentifiedImageError:
        raise BadImage(f"unreadable: not an image in any of {', '.join(FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise BadImage(f"unreadable: {first_line(error)}") from None


def decode_image(
    data: bytes, annotated_sizes: Sequence[Size] = (), *, upright: bool = False, exif: str = ""
) -> Pixels:
    """Upright, as labelling tools show it, unless only the stored pixels have the annotated size.

    `upright`: its annotations say that they are. `exif`: the user's choice, where both ways fit.
    """
    if len(annotated_sizes) > 1:
        sizes = " and ".join(f"{width}x{height}" for width, height in annotated_sizes)
        raise BadImage(f"the annotation files disagree on its size: {sizes}")
    with opened(data) as stored:
        stored.load()
        ways = [stored]
        if _exif_turn(stored):
            turned = ImageOps.exif_transpose(stored)
            if upright and exif == "stored":
                raise BadImage("its annotations say that they are upright, against --exif stored")
            ways = (
                [turned] if upright else [stored, turned] if exif == "stored" else [turned, stored]
            )
        for image in ways:
            if not annotated_sizes or image.size in annotated_sizes:
                return _to_rgb(image)
    width, height = annotated_sizes[0]
    raise BadImage(f"its size is {stored.width}x{stored.height}, but annotated as {width}x{height}")


def fits_both_ways(data: bytes, annotated_sizes: Sequence[Size]) -> bool:
    """Whether EXIF turns or mirrors it, and no annotated size shows if that was heeded."""
    with opened(data) as image:
        turn = _exif_turn(image)
        swaps_sides = turn >= 5 and image.width != image.height
    return bool(turn) and not (swaps_sides and annotated_sizes)


def size_as_taken(data: bytes, exif: str) -> Size:
    """That of `decode_image`'s pixels where no size is annotated, from the header alone."""
    with opened(data) as image:
        is_swapped = _exif_turn(image) >= 5 and exif != "stored"
        return (image.height, image.width) if is_swapped else image.size


def _exif_turn(image: Image.Image) -> int:
    """From 2 to 8, or 0 for none."""
    if image.format == "TIFF":  # Pillow itself turns these as it loads them
        return 0
    turn = image.getexif().get(ExifTags.Base.Orientation)
    return turn if isinstance(turn, int) and 2 <= turn <= 8 else 0


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode == "F":
        raise BadImage("unreadable: floating-point pixels have no fixed range")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
