"""Scene text by RapidOCR, whose models come in its package."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import metadata
from typing import NamedTuple

import cv2
import numpy as np

from raycap.schema import Pixels

# Scene text is small, and is found better on an enlarged image.
LONG_SIDE, MOST_ENLARGEMENT, LARGEST_SIDE = 1280, 4, 1920
LEAST_SIDE = 64
LEAST_SCORE, LEAST_BOX_SCORE = 0.7, 0.4


class Line(NamedTuple):
    corners: np.ndarray
    """[4, 2] of x and y, clockwise from the top left."""
    text: str
    score: float

    @property
    def box(self) -> list[float]:
        low, high = self.corners.min(0), self.corners.max(0)
        return np.r_[low, high - low].round(1).tolist()


def ocr_signature() -> str:
    settings = f"{LONG_SIDE} px, scores over {LEAST_BOX_SCORE} and {LEAST_SCORE}"
    return f"RapidOCR {metadata.version('rapidocr')} ({settings})"


class TextReader:
    def __init__(self, threads: int | None = None) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to Microsoft otherwise
        from rapidocr import RapidOCR

        settings = {
            "Global.log_level": "critical",
            "Global.use_cls": False,  # it turns more lines over than are upside down
            "Global.text_score": LEAST_SCORE,
            "Det.box_thresh": LEAST_BOX_SCORE,
            "Det.limit_side_len": LEAST_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": threads or -1,
        }
        self._ocr = RapidOCR(params=settings)

    def read(self, pixels: Pixels) -> list[Line]:
        enlarged, scale = _enlarged(pixels)
        found = self._ocr(enlarged, use_det=True)
        if not getattr(found, "txts", None):
            return []
        size = pixels.shape[1::-1]
        return [
            Line((corners.astype(float) / scale).clip(0, size), text.strip(), float(score))
            for corners, text, score in zip(found.boxes, found.txts, found.scores, strict=True)
            if sum(map(str.isalnum, text)) > 1  # a lone character is mostly a shape
        ]

    def reread(self, pixels: Pixels, lines: Sequence[Line]) -> list[str]:
        """What is now in these lines' places, however unsure the reader is of it."""
        from rapidocr.utils.process_img import get_rotate_crop_image

        enlarged, scale = _enlarged(pixels)
        crops = (get_rotate_crop_image(enlarged, (x.corners * scale).astype("f")) for x in lines)
        return [" ".join(self._ocr.recognize_txt([crop]).txts) for crop in crops]


def _enlarged(pixels: Pixels) -> tuple[np.ndarray, float]:
    """In OpenCV's order of colours, and padded if it is a thin strip."""
    longest = max(pixels.shape[:2])
    scale = min(max(1, LONG_SIDE / longest), MOST_ENLARGEMENT, LARGEST_SIDE / longest)
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    resized = cv2.resize(
        pixels, size, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    )
    least = max(LEAST_SIDE, max(size) // 7)
    right, bottom = (max(0, least - side) for side in size)
    return np.pad(resized[..., ::-1], [(0, bottom), (0, right), (0, 0)]), scale
