"""Photos for pages."""

import io

import cv2
import numpy as np
from PIL import Image

from raycap.datasets.image_files import pixels_of, read_image
from raycap.datasets.images import BadImage
from raycap.errors import RaycapError
from raycap.report.tables import data_uri
from raycap.schema import ImageRecord, Pixels

SIDE = 360


def thumbnail(array: np.ndarray, longest: int = SIDE) -> np.ndarray:
    height, width = array.shape[:2]
    size = [max(1, round(side * min(1, longest / max(width, height)))) for side in (width, height)]
    return cv2.resize(array, size, interpolation=cv2.INTER_AREA)


def jpeg(pixels: Pixels) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=78)
    return file.getvalue()


def jpeg_uri(pixels: Pixels) -> str:
    return data_uri("image/jpeg", jpeg(pixels))


def photo_if_present(images: str | None, image: ImageRecord) -> Pixels | None:
    """A page is still worth having when its photos are gone."""
    try:
        return pixels_of(read_image(images, image), image) if images and image.file_name else None
    except (RaycapError, BadImage):
        return None


def picture(images: str | None, file_name: str | None) -> str | None:
    pixels = photo_if_present(images, ImageRecord("", file_name or ""))
    return None if pixels is None else jpeg_uri(thumbnail(pixels))
