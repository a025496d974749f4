"""A local captioner in memory, for work on one photo at a time."""

import logging
from collections.abc import Sequence
from typing import cast

from raycap.captioners.engine import PathRejected
from raycap.captioners.interface import Caption, Request, View
from raycap.captioners.local_engine import LocalEngine
from raycap.schema import Pixels

log = logging.getLogger(__name__)


class Session:
    def __init__(self, engine: LocalEngine, device: str, threads: int | None = None) -> None:
        try:
            self.model = engine.local(device, threads)
        except PathRejected as rejection:
            log.warning("%s", rejection)
            engine = cast(LocalEngine, engine.plain())
            self.model = engine.local(device, threads)
        self.engine, self.preprocessor = engine, engine.preprocessor()
        self.captioner = engine.around(self.model, device)

    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        view, view_of = self.preprocessor.prepare(pixels)
        return view if prompt is None else view_of(pixels, prompt)

    def captions(self, photos: Sequence[Pixels]) -> list[Caption]:
        replies = self.captioner.caption([Request(self.view(photo)) for photo in photos])
        return [reply.original for reply in replies]

    def likelihoods(
        self, views: Sequence[View], targets: Sequence[Sequence[int]]
    ) -> list[list[list[float]]]:
        """[view][target][token], in nats."""
        from raycap.captioners.decoding.stepwise import likelihoods

        return likelihoods(self.model, views, targets, self.engine.views_at_once)
