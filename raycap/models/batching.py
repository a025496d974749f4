"""Cuts any amount of work into calls that a captioner can hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from raycap.models.interface import Caption, Captioner, Reply, Request, View, digests


class Batched:
    """Captions each distinct view of an image once, at most `size` views at a time."""

    def __init__(self, inner: Captioner, size: int, out_of_memory: type[Exception]) -> None:
        self._inner, self._out_of_memory = inner, out_of_memory
        self.size = size

    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        jobs = [_Job(request) for request in requests]
        while waiting := [job for job in jobs if job.views_left]:
            batch: list[Request] = []
            room = self.size
            for job in waiting:
                if batch and job.views_left > room:
                    break
                batch.append(job.next_request(room))
                room -= min(room, job.views_left)
            try:
                replies = self._inner.caption(batch)
            except self._out_of_memory:
                if self.size - room == 1:
                    raise
                self.size = (self.size - room) // 2
                continue
            for job, request, reply in zip(waiting, batch, replies, strict=False):
                job.record(request, reply)
        return [job.reply() for job in jobs]


class _Job:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._original = digests(request.original)
        self._done: dict[tuple[bytes, ...], Caption] = {}
        self._waiting: dict[tuple[bytes, ...], View] = {digests(v): v for v in request.variants}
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
            self._done[digests(view)] = caption
            del self._waiting[digests(view)]

    def reply(self) -> Reply:
        variants = [self._done[digests(view)] for view in self._request.variants]
        return Reply(self._done[self._original], variants)
