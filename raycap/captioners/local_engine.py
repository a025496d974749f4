"""An engine whose weights are at hand. Importing this does not import torch."""

from __future__ import annotations

import logging
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raycap.captioners.batching import Batched
from raycap.captioners.engine import Engine
from raycap.captioners.interface import Captioner
from raycap.nn.files import ModelFiles

if TYPE_CHECKING:
    from raycap.captioners.decoding.search import Beams
    from raycap.captioners.decoding.stepwise import Local

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalEngine(Engine):
    files: ModelFiles

    @abstractmethod
    def local(self, device: str = "cpu", threads: int | None = None) -> Local:
        """The model itself, for scoring tokens and steering them."""

    def download(self) -> None:
        log.info("Fetching and loading %s", self.settings.model)
        self.files.folder(weights=True)

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        return self.around(self.local(device, threads), device)

    def around(self, model: Local, device: str) -> Captioner:
        """The captioner for a model that is loaded already."""
        import torch

        from raycap.captioners.decoding.stepwise import LocalLikelihoods
        from raycap.nn.devices import Headroom

        headroom = Headroom() if device == "cuda" else None
        size, scores = self.views_at_once, LocalLikelihoods(model, self.views_at_once)
        return Batched(self._decoder(model), size, torch.OutOfMemoryError, headroom, scores)

    @property
    def views_at_once(self) -> int:
        """On a GPU this is only the start: its free memory then decides."""
        return max(1, 16 // self.settings.beams)

    @property
    def beams(self) -> Beams:
        from raycap.captioners.decoding.search import Beams

        stated = self.files.read("generation_config.json")
        names = ("length_penalty", "early_stopping")
        return Beams(
            self.settings.beams, **{n: stated[n] for n in names if stated.get(n) is not None}
        )

    def _decoder(self, model: Local) -> Captioner:
        from raycap.captioners.decoding.stepwise import Stepwise

        return Stepwise(model, self.beams)
