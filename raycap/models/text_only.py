"""What captioners that give only text have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from raycap.models.batching import MOST_VIEWS, Batched
from raycap.models.interface import Caption, Captioner, Reply, Request, View
from raycap.models.reasoning import answer_of
from raycap.words import valid_text


def declared_revision(name: str | None, version: str | None) -> str:
    return f"{name}, {'version ' + version if version else 'unversioned'}"


class TextOnly:
    def __init__(self, captions: Callable[[Sequence[View]], Sequence[Caption]]) -> None:
        self._captions = captions

    @classmethod
    def batched(
        cls, captions: Callable[[Sequence[View]], Sequence[Caption]], size: int = MOST_VIEWS
    ) -> Captioner:
        return Batched(cls(captions), size)

    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        views = [r.original for r in requests if not r.known]
        views += [view for request in requests for view in request.variants]
        found = {
            view: replace(reply, text=answer_of(valid_text(reply.text)))
            for view, reply in zip(views, self._captions(views), strict=True)
        }
        return [
            Reply(r.known or found[r.original], [found[v] for v in r.variants]) for r in requests
        ]
