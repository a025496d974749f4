"""Every model that the explorer uses, each loaded when it is first needed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from raycap.ablation.catalog import parse_ablation
from raycap.captioners.engine import Engine
from raycap.captioners.interface import Request
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.session import Session
from raycap.errors import InputError
from raycap.perception.detector import Detection, Detector, resolve_detector
from raycap.perception.ocr import Line, TextReader
from raycap.schema import Pixels
from raycap.settings import CONFIDENT
from raycap.workflows.explain.analysis import Explanation, cells, explain
from raycap.workflows.ground.grounder import Grounder, Method
from raycap.workflows.ground.options import GroundingSpec
from raycap.workflows.story.telling import OBJECT_WORDS, tell

HEAT_CELLS = 20


class ModelService:
    def __init__(self, engine: Engine, detector: str, device: str, threads: int | None) -> None:
        self._detector_name, self._where = detector, (device, threads)
        self._loaded = Session(engine, device, threads) if isinstance(engine, LocalEngine) else None
        self._preprocessor = self._loaded.preprocessor if self._loaded else engine.preprocessor()
        self._captioner = (
            self._loaded.captioner
            if self._loaded
            else engine.captioner(device, None if engine.is_remote else threads)
        )

    def captions(self, families: Sequence[Sequence[Pixels]]) -> list[list[str]]:
        """Each family is a photo and then any variants of it."""
        requests = []
        for original, *variants in families:
            view, view_of = self._preprocessor.prepare(original)
            requests.append(Request(view, list(map(view_of, variants))))
        found = [(r.original, *r.variants) for r in self._captioner.caption(requests)]
        for failure in filter(None, (one.failure for family in found for one in family)):
            raise InputError(f"There is no caption: {failure.cause}")
        return [[caption.text for caption in family] for family in found]

    def regions(self, pixels: Pixels) -> tuple[list[Detection], list[Line]]:
        """The most confident object of each label, and the text."""
        best: dict[str, Detection] = {}
        for found in self._detector.detect(pixels, CONFIDENT):
            best.setdefault(found.label, found._replace(mask=None))
        return list(best.values()), self._reader.read(pixels)

    def explain(self, pixels: Pixels) -> Explanation:
        model, fill = self._local("A heat map"), parse_ablation("background:blackout")
        return explain(model, pixels, model.captions([pixels])[0], cells(pixels, HEAT_CELLS), fill)

    def locate(self, pixels: Pixels, phrase: str) -> np.ndarray:
        return self._grounder.rank(pixels, [phrase])[0].boxes[0]

    def story(self, photos: Sequence[Pixels]) -> list[str]:
        from raycap.workflows.story.storyteller import Storyteller

        teller = Storyteller(
            (local := self._local("A story")).model, photos, local.engine.takes_questions
        )
        return tell(teller, range(len(photos)), "story", "grounded", OBJECT_WORDS)

    def _local(self, what: str) -> Session:
        if self._loaded is None:
            raise InputError(f"{what} needs token probabilities, and this model gives none.")
        return self._loaded

    @cached_property
    def _detector(self) -> Detector:
        return Detector(resolve_detector(self._detector_name), *self._where)

    @cached_property
    def _reader(self) -> TextReader:
        return TextReader(self._where[1])

    @cached_property
    def _grounder(self) -> Grounder:
        method = Method.resolve(GroundingSpec(detector=self._detector_name), generates=True)
        return Grounder(method, *self._where, self._detector)
