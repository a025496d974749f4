"""Image bytes into RGB pixels that agree with their annotations."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from raycap.errors import first_line
from raycap.schema import Pixels

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 256 << 20
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")


class BadImage(Exception):
    """Its text is the reason in the image's error rows."""


def decode_image(
    data: bytes, annotated_sizes: Sequence[tuple[int, int]] = (), *, upright: bool = False
) -> Pixels:
    if len(annotated_sizes) > 1:
        sizes = " and ".join(f"{width}x{height}" for width, height in annotated_sizes)
        raise BadImage(f"the annotation files disagree on its size: {sizes}")
    too_large = f"oversized: more than {MAX_PIXELS // 10**6} megapixels"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(too_large)
        image.load()
        return _to_rgb(_orient(image, annotated_sizes[0] if annotated_sizes else None, upright))
    except Image.DecompressionBombError:
        raise BadImage(too_large) from None
    except Image.UnidentifiedImageError:
        raise BadImage("unreadable: not an image in a supported format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage(f"unreadable: {first_line(error)}") from None


def _orient(image: Image.Image, annotated: tuple[int, int] | None, turned: bool) -> Image.Image:
    # Where both orientations fit, the stored one is taken: COCO was annotated without EXIF.
    if image.size == annotated and not turned:
        return image
    upright = ImageOps.exif_transpose(image)
    if annotated in (None, upright.size):
        return upright
    width, height = annotated or upright.size
    raise BadImage(f"its size is {image.width}x{image.height}, but annotated as {width}x{height}")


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
