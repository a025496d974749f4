"""Ranks or describes an image's boxes with whichever kind of model `--model` names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from raycap.captioners.kinds import resolve_local
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.session import Session
from raycap.captioners.small.design import CONFIG, REGION, Design
from raycap.captioners.small.regions import crop
from raycap.errors import InputError
from raycap.nn.files import ModelFiles, fetch
from raycap.perception.detector import Detector, labels_of, resolve_detector
from raycap.schema import Pixels
from raycap.settings import DEFAULT_MODEL, SENTENCE_ENCODER, SIGLIP
from raycap.workflows.ground.boxes import distinct
from raycap.workflows.ground.candidates import MIN_SCORE, candidates, hints_of
from raycap.workflows.ground.default_scorer import DefaultScorer
from raycap.workflows.ground.options import GroundingSpec

# Part of every row's key. Raise it with any change to the candidates or the default scorer.
VERSION = 1
DESCRIBING_BEAMS = 3
SAME_ANSWER = 0.6


class Ranking(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    order: np.ndarray
    """Each box's place among the candidates."""


@dataclass(frozen=True)
class Method:
    """Pinned, and small enough to send to actors."""

    files: ModelFiles
    detector: ModelFiles | None
    region: Design | None
    captioner: LocalEngine | None
    beams: int
    max_tokens: int

    @classmethod
    def resolve(cls, spec: GroundingSpec, *, generates: bool, describes: bool = False) -> Method:
        name = spec.model or (DEFAULT_MODEL if describes else SIGLIP)
        files, beams = (
            ModelFiles.resolve(name),
            spec.beams or (DESCRIBING_BEAMS if describes else 1),
        )
        kind, captioner = files.read(CONFIG).get("model_type"), None
        if kind == "siglip" and describes:
            raise InputError(f"--describe: model {name} writes no text")
        if kind not in ("siglip", REGION):
            captioner = resolve_local(replace(spec.caption_settings, model=name, beams=beams))
        detector = resolve_detector(spec.detector) if generates or kind == "siglip" else None
        region = Design.read(files) if kind == REGION else None
        return cls(files, detector, region, captioner, beams, spec.max_tokens)

    @property
    def identity(self) -> dict[str, Any]:
        found = {
            "revision": self.files.revision,
            "beams": self.beams,
            "max_tokens": self.max_tokens,
        }
        found |= {"detector": self.detector and self.detector.revision, "version": VERSION}
        return found | (self.captioner.identity if self.captioner else {})

    def download(self) -> None:
        for files in (self.files, self.detector, self.region and self.region.encoder.files):
            if files:
                files.folder(weights=True)
        if not (self.region or self.captioner):
            fetch(SENTENCE_ENCODER, weights=True)


class Grounder:
    def __init__(
        self, method: Method, device: str, threads: int | None, detector: Detector | None = None
    ) -> None:
        from raycap.captioners.small.trained import Trained

        self._method = method
        self._detector = detector or (
            method.detector and Detector(method.detector, device, threads)
        )
        self._model: DefaultScorer | Trained | Session
        if method.region:
            self._model = Trained(method.files, method.region, device, threads, method.max_tokens)
        elif method.captioner:
            self._model = Session(method.captioner, device, threads)
        else:
            labels = labels_of(method.detector).values() if method.detector else ()
            self._model = DefaultScorer(method.files, labels, device)

    def rank(
        self, pixels: Pixels, phrases: Sequence[str], boxes: np.ndarray | None = None
    ) -> list[Ranking]:
        """With no `boxes` it makes its own, and then puts near copies of better ones last."""
        detections = self._detector.detect(pixels, MIN_SCORE) if self._detector else []
        hints = hints_of(pixels, detections)
        given = candidates(pixels, hints) if boxes is None else boxes
        asked = list(dict.fromkeys(phrases))
        if isinstance(self._model, DefaultScorer):
            scores = self._model.rank(pixels, given, asked, hints)
        elif isinstance(self._model, Session):
            scores = _likelihoods(self._model, pixels, given, asked)
        else:
            scores = self._model.rank(pixels, given, asked)
        rankings = {}
        for phrase, its in zip(asked, scores, strict=True):
            order = np.argsort(-its, kind="stable")
            if boxes is None:
                order = order[np.argsort(~distinct(given[order], SAME_ANSWER), kind="stable")]
            rankings[phrase] = Ranking(given[order], its[order], order)
        return [rankings[phrase] for phrase in phrases]

    def describe(self, pixels: Pixels, boxes: np.ndarray) -> list[str]:
        assert not isinstance(self._model, DefaultScorer)
        if isinstance(self._model, Session):
            return [found.text for found in self._model.captions([crop(pixels, b) for b in boxes])]
        return self._model.describe(pixels, boxes, self._method.beams)


def _likelihoods(
    model: Session, pixels: Pixels, boxes: np.ndarray, phrases: Sequence[str]
) -> np.ndarray:
    """Of each phrase as the start of a crop's caption."""
    limit = model.model.stop.max_tokens
    targets = [model.model.tokens(phrase)[:limit] for phrase in phrases]
    found = []
    for start in range(0, len(boxes), at_once := model.engine.views_at_once):
        views = [model.view(crop(pixels, box)) for box in boxes[start : start + at_once]]
        found += [list(map(sum, its)) for its in model.likelihoods(views, targets)]
    return np.array(found).T
