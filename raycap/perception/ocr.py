"""Scene text by RapidOCR, whose models come in its package."""

import os
from collections.abc import Sequence
from importlib import metadata
from typing import NamedTuple

import cv2
import numpy as np

from raycap.nn.files import fetch
from raycap.perception.spelling import Speller
from raycap.schema import Pixels
from raycap.settings import SENTENCE_ENCODER

# Scene text is small, and is found better on an enlarged image.
LONG_SIDE, MAX_ENLARGEMENT, LARGEST_SIDE = 1280, 4, 1920
MIN_SIDE = 64
DETECTION = {"Det.thresh": 0.15, "Det.box_thresh": 0.25, "Det.limit_side_len": MIN_SIDE}
# Doubtful lines are kept only in an image that surely has text.
MIN_SCORE, SURE_SCORE, SURE_LENGTH = 0.5, 0.85, 3
# Part of every row's key. Raise it with any change to what is read.
VERSION = 1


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
    return f"RapidOCR {metadata.version('rapidocr')} (settings {VERSION})"


def english_words() -> list[str]:
    """The sentence encoder's vocabulary, which raycap has at hand anyway."""
    return (fetch(SENTENCE_ENCODER, weights=False) / "vocab.txt").read_text("utf-8").split()


class TextReader:
    def __init__(self, threads: int | None = None) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to Microsoft otherwise
        from rapidocr import RapidOCR

        settings = {"Global.log_level": "critical", **DETECTION}
        settings["EngineConfig.onnxruntime.intra_op_num_threads"] = threads or -1
        ocr = RapidOCR(params=settings)
        self._finder, self._recognizer = ocr._load_det_model(), ocr._load_rec_model()
        characters = self._recognizer.postprocess_op.character
        self._speller = Speller(english_words(), {c: n for n, c in enumerate(characters)})

    def read(self, pixels: Pixels) -> list[Line]:
        enlarged, scale = _enlarged(pixels)
        if (outlines := self._finder(enlarged).boxes) is None:
            return []
        places = (
            (outline.astype(float) / scale).clip(0, pixels.shape[1::-1]) for outline in outlines
        )
        lines = [Line(corners, *self._recognize(enlarged, corners * scale)) for corners in places]
        # A lone character is mostly a shape.
        lines = [line for line in lines if line.score > MIN_SCORE and _letters(line.text) > 1]
        is_sure = (x.score > SURE_SCORE and _letters(x.text) >= SURE_LENGTH for x in lines)
        return lines if any(is_sure) else []

    def reread(self, pixels: Pixels, lines: Sequence[Line]) -> list[str]:
        """What is now in these lines' places, however unsure the reader is of it."""
        enlarged, scale = _enlarged(pixels)
        return [self._recognize(enlarged, line.corners * scale)[0] for line in lines]

    def _recognize(self, image: np.ndarray, corners: np.ndarray) -> tuple[str, float]:
        from rapidocr.utils.process_img import get_rotate_crop_image

        if (extent := np.ptp(corners, 0)).min() < 2:
            return "", 0.0
        crop, recognizer = get_rotate_crop_image(image, corners.astype("f")), self._recognizer
        _, height, width = recognizer.rec_image_shape
        readings = []
        # Upright text may run either way.
        for turned in [crop, crop[::-1, ::-1]] if extent[1] > extent[0] else [crop]:
            ratio = max(width / height, crop.shape[1] / crop.shape[0])
            steps = recognizer.session(recognizer.resize_norm_img(turned, ratio)[None].astype("f"))
            ((text, score),), _ = recognizer.postprocess_op(steps)
            readings.append((text.strip(), float(score) * (_letters(text) > 1), steps[0]))
        text, score, probabilities = max(readings, key=lambda reading: reading[1])
        return self._speller.mend(text, probabilities), score


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _enlarged(pixels: Pixels) -> tuple[np.ndarray, float]:
    """In OpenCV's order of colours, and padded if it is a thin strip."""
    longest = max(pixels.shape[:2])
    scale = min(max(1, LONG_SIDE / longest), MAX_ENLARGEMENT, LARGEST_SIDE / longest)
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    resized = cv2.resize(
        pixels, size, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    )
    least = max(MIN_SIDE, max(size) // 7)
    right, bottom = (max(0, least - side) for side in size)
    return np.pad(resized[..., ::-1], [(0, bottom), (0, right), (0, 0)]), scale
