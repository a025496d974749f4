"""Finds each image's text and objects."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pycocotools import mask as coco_mask

from raycap.execution.work import Step, UnitStep, WorkUnit, one_by_one
from raycap.nn.files import ModelFiles
from raycap.perception.detector import Detector
from raycap.perception.ocr import TextReader
from raycap.runs.keys import oriented_key
from raycap.schema import ImageRecord, job_schema

_NUMBERS, _TEXT, _SCORE = pa.list_(pa.float64()), pa.string(), pa.float64()
SCHEMA = job_schema(
    file_name=_TEXT,
    width=pa.int32(),
    height=pa.int32(),
    upright=pa.bool_(),
    lines=pa.list_(
        pa.struct({"text": _TEXT, "score": _SCORE, "box": _NUMBERS, "outline": _NUMBERS})
    ),
    objects=pa.list_(pa.struct({"label": _TEXT, "score": _SCORE, "box": _NUMBERS, "rle": _TEXT})),
)


def annotation_units(images: Sequence[ImageRecord], fingerprint: str) -> list[WorkUnit]:
    units = []
    for image in images:
        bare = ImageRecord("", image.file_name, image.file_size, image.version, image.sizes)
        bare.member, bare.upright, bare.exif = image.member, image.upright, image.exif
        is_upright = image.upright or not (image.sizes or image.exif == "stored")
        row = {"key": oriented_key(fingerprint, image), "file_name": image.file_name}
        units.append(WorkUnit([bare], [row | {"upright": is_upright}]))
    return units


def find_text(threads: int = 1) -> UnitStep:
    reader = TextReader(threads)

    def read(unit: WorkUnit) -> None:
        unit.rows[0]["height"], unit.rows[0]["width"] = unit.photo.shape[:2]
        unit.rows[0]["lines"] = [
            {"text": line.text, "score": line.score, "box": line.box}
            | {"outline": line.corners.round(1).ravel().tolist()}
            for line in reader.read(unit.photo)
        ]

    return read


def find_objects(files: ModelFiles, threshold: float, device: str, threads: int) -> Step:
    detector = Detector(files, device, threads)

    def detect(unit: WorkUnit) -> None:
        unit.rows[0]["height"], unit.rows[0]["width"] = unit.photo.shape[:2]
        unit.rows[0]["objects"] = [
            {"label": label, "score": score, "box": box, "rle": _run_lengths(mask)}
            for label, score, box, mask in detector.detect(unit.photo, threshold)
        ]

    return one_by_one(detect)


def _run_lengths(mask: np.ndarray | None) -> str | None:
    if mask is None:
        return None
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
