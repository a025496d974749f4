"""What captioners that give only text have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from raycap.captioners.engine import TILE_BYTES, Engine
from raycap.captioners.interface import Caption, Reply, Request, View
from raycap.captioners.reasoning import StillThinking, answer_of
from raycap.errors import InputError
from raycap.settings import DEFAULT_PROMPT, CaptionSettings
from raycap.words import valid_text


class OpaqueEngine(Engine):
    """Its weights cannot be seen, so only the user can say which version it is."""

    is_opaque = True

    @property
    def is_versioned(self) -> bool:
        return self.settings.model_version is not None

    @property
    def takes_questions(self) -> bool:
        return True

    def view_tiles(self, pixels: int, is_small_change: bool = False) -> float:
        return max(1, 3 * pixels / TILE_BYTES)


def checked_settings(settings: CaptionSettings, kind: str) -> CaptionSettings:
    """Refuses the options that it would ignore, and fills in the prompt."""
    for name in ("beams", "tiles", "precision", "max_pixels"):
        if getattr(settings, name) != getattr(CaptionSettings, name):
            raise InputError(f"--{name.replace('_', '-')} cannot be set for {kind}")
    return replace(settings, prompt=DEFAULT_PROMPT) if settings.prompt is None else settings


def declared_revision(name: str | None, version: str | None) -> str:
    return f"{name}, {'version ' + version if version else 'unversioned'}"


def _answer(reply: Caption) -> Caption:
    try:
        return replace(reply, text=answer_of(valid_text(reply.text)))
    except StillThinking as error:
        return Caption.failed(str(error), retry=True)


@dataclass
class TextOnly:
    captions: Callable[[Sequence[View]], Sequence[Caption]]
    scores: Callable[[Sequence[View], Sequence[str]], Sequence[float]] | None = None
    """The log-probability of each text, given its view."""

    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        of_view = {r.original: r for r in requests if not r.known}
        of_view |= {view: request for request in requests for view in request.variants}
        views = list(of_view)
        found = dict(zip(views, map(_answer, self.captions(views)), strict=True))
        if self.scores:
            originals = [(r.known or found[r.original]).text for r in of_view.values()]
            for view, score in zip(views, self.scores(views, originals), strict=True):
                found[view] = replace(found[view], original_logprobs=(score,))
        return [
            Reply(r.known or found[r.original], [found[v] for v in r.variants]) for r in requests
        ]
