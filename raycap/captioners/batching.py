"""Cuts any amount of work into calls that a captioner can hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from raycap.captioners.interface import Caption, Captioner, Likelihoods, Reply, Request, View

MAX_VIEWS = 1024


class Batched:
    """Captions each distinct view of an image once, at most `size` views at a time."""

    def __init__(
        self,
        inner: Captioner,
        size: int,
        out_of_memory: type[Exception] = MemoryError,
        headroom: Callable[[], float] | None = None,
        likelihoods: Likelihoods | None = None,
    ) -> None:
        """`headroom` tells how many times over the last call would have fitted in memory."""
        self.inner, self._out_of_memory, self._headroom = inner, out_of_memory, headroom
        self.size, self._ceiling = size, MAX_VIEWS
        self.likelihoods = likelihoods

    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        pending = [_Pending(request) for request in requests]
        while waiting := [one for one in pending if one.views_left]:
            batch: list[Request] = []
            room = self.size
            for one in waiting:
                if batch and one.views_left > room:
                    break
                batch.append(one.next_request(room))
                room -= min(room, one.views_left)
            try:
                replies = self.inner.caption(batch)
            except self._out_of_memory:
                if self.size - room == 1:
                    raise
                self.size = self._ceiling = (self.size - room) // 2
                continue
            # A small call is mostly fixed costs, and says little.
            if self._headroom and (times := self._headroom()) and room < self.size / 2:
                self.size = max(1, min(self._ceiling, int((self.size - room) * times)))
            for one, request, reply in zip(waiting, batch, replies, strict=False):
                one.record(request, reply)
        return [one.reply() for one in pending]


class _Pending:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._original = request.original.key
        self._done: dict[tuple[Any, ...], Caption] = {}
        self._waiting: dict[tuple[Any, ...], View] = {v.key: v for v in request.variants}
        self._waiting.pop(self._original, None)
        if request.known:
            self._done[self._original] = request.known

    @property
    def views_left(self) -> int:
        return len(self._waiting) + (self._original not in self._done)

    def next_request(self, room: int) -> Request:
        known = self._done.get(self._original)
        variants = list(self._waiting.values())[: room - (known is None)]
        return replace(self._request, variants=variants, known=known)

    def record(self, request: Request, reply: Reply) -> None:
        self._done[self._original] = reply.original
        for view, caption in zip(request.variants, reply.variants, strict=True):
            self._done[view.key] = caption
            del self._waiting[view.key]

    def reply(self) -> Reply:
        variants = [self._done[view.key] for view in self._request.variants]
        return Reply(self._done[self._original], variants)
