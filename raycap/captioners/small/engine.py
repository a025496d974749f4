"""The engine for a captioner that raycap trained. Free of torch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raycap.captioners.interface import Part, Preprocessor, View, WholeImages, size_of
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.small.design import CAPTIONER, Design, squashed
from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.schema import Pixels
from raycap.settings import CaptionSettings

if TYPE_CHECKING:
    from raycap.captioners.decoding.stepwise import Local


@dataclass(frozen=True)
class TrainedEngine(LocalEngine):
    design: Design

    @classmethod
    def resolve(cls, settings: CaptionSettings, files: ModelFiles, design: Design) -> TrainedEngine:
        if design.model_type != CAPTIONER:
            raise InputError(f"model {settings.model}: a region model goes with `raycap ground`")
        for name in ("prompt", "tiles", "max_pixels"):
            if getattr(settings, name):
                raise InputError(f"--{name.replace('_', '-')}: model {settings.model} takes none")
        return cls(replace(settings, prompt=""), files.revision, files, design)

    @property
    def tiles_per_packet(self) -> int:
        return 128

    @property
    def views_at_once(self) -> int:
        return max(1, 128 // self.settings.beams)

    def download(self) -> None:
        super().download()
        self.design.encoder.files.folder(weights=True)

    def preprocessor(self) -> Preprocessor:
        return _Squashed(self.design.encoder.side)

    def local(self, device: str = "cpu", threads: int | None = None) -> Local:
        from raycap.captioners.small.trained import Trained

        fast = self.settings.precision == "fast"
        return Trained(self.files, self.design, device, threads, self.settings.max_tokens, fast)


class _Squashed(WholeImages):
    def __init__(self, side: int) -> None:
        self._side = side

    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        return View({"tile": Part.of(squashed(pixels, self._side))}, size_of(pixels))
