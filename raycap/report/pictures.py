"""Photos for pages."""

from __future__ import annotations

import io

import cv2
import numpy as np
from PIL import Image

from raycap import storage
from raycap.datasets.images import BadImage, decode_image
from raycap.errors import RaycapError
from raycap.report.tables import data_uri
from raycap.schema import Pixels

SIDE = 360


def thumbnail(array: np.ndarray, longest: int = SIDE) -> np.ndarray:
    height, width = array.shape[:2]
    size = [max(1, round(side * min(1, longest / max(width, height)))) for side in (width, height)]
    return cv2.resize(array, size, interpolation=cv2.INTER_AREA)


def jpeg_uri(pixels: Pixels) -> str:
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=78)
    return data_uri("image/jpeg", jpeg.getvalue())


def photo_if_present(images: str | None, file_name: str | None) -> Pixels | None:
    """A page is still worth having when its photos are gone."""
    try:
        return (
            decode_image(storage.read(storage.join(images, file_name)))
            if images and file_name
            else None
        )
    except (RaycapError, BadImage):
        return None


def picture(images: str | None, file_name: str | None) -> str | None:
    pixels = photo_if_present(images, file_name)
    return None if pixels is None else jpeg_uri(thumbnail(pixels))
