"""The unit of work of every job but the study: some photos, and the rows to make from them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from raycap.datasets.image_files import ImageReader, Unread, pixels_of
from raycap.datasets.images import BadImage
from raycap.schema import ImageRecord, Pixels, Row
from raycap.tasks.work import Step, Steps

# Decoded, a packet is ten or twenty times this.
PACKET_FILE_BYTES = 4 << 20


@dataclass
class Item:
    files: list[ImageRecord]
    rows: list[Row]
    """Each starts with its `key`, and with what names it. The steps fill in the rest."""
    given: Any = None
    """Whatever else the job's model is to know."""
    needs_all_files: bool = True
    data: list[bytes | Unread] = field(default_factory=list)
    photos: list[Any] = field(default_factory=list)
    """Pixels, or None for a file that could not be read."""
    failed: bool = False
    done: bool = False

    @property
    def id(self) -> str:
        return self.rows[0]["key"]

    @property
    def photo(self) -> Pixels:
        return self.photos[0]

    def fail(self, reason: str, *, retry: bool) -> None:
        for row in self.rows:
            row |= {"status": "error", "reason": reason, "retry": retry}
        self.data, self.photos, self.failed = [], [], True

    def drop_spent(self) -> None:
        self.data = []
        if self.done:
            self.photos, self.files, self.given = [], [], None


def failed_item(row: Row, reason: str) -> Item:
    (item := Item([], [row])).fail(reason, retry=False)
    return item


def item_packets(items: Iterable[Item], missing: Container[str], size: int) -> Iterator[list[Item]]:
    packet: list[Item] = []
    for item in items:
        if rows := [row for row in item.rows if row["key"] in missing]:
            packet.append(replace(item, rows=rows))
            held = sum(file.file_size for one in packet for file in one.files)
            if len(packet) == size or held > PACKET_FILE_BYTES:
                yield packet
                packet = []
    if packet:
        yield packet


def one_by_one(work: Callable[[Item], None]) -> Step:
    def step(items: Sequence[Item]) -> None:
        for item in items:
            work(item)

    return step


def item_steps(
    name: str,
    images: str,
    model: Callable[[str, int], Step],
    download: Callable[[], Any] = lambda: None,
    prepare: Callable[[], Step] | None = None,
    *,
    needs_gpu: bool = True,
) -> Steps:
    """`prepare` builds work for the CPU stage, after decoding."""
    return Steps(
        ("decode", name),
        read=partial(_Read, images),
        prepare=lambda: partial(_decode, prepare and prepare()),
        model=lambda device, threads: partial(_finish, model(device, threads)),
        download=download,
        needs_gpu=needs_gpu,
    )


class _Read:
    def __init__(self, images: str) -> None:
        self._reader = ImageReader(images)

    def __call__(self, items: Sequence[Item]) -> None:
        items = [item for item in items if not item.failed]
        found = iter(self._reader([file for item in items for file in item.files]))
        for item in items:
            item.data = [next(found) for _ in item.files]


def _decode(then: Step | None, items: Sequence[Item]) -> None:
    for item in items:
        found = list(map(_decoded, item.data, item.files))
        item.photos = [None if isinstance(photo, Unread) else photo for photo in found]
        lost = sorted((u for u in found if isinstance(u, Unread)), key=lambda u: not u.retry)
        if lost and (item.needs_all_files or lost[0].retry or len(lost) == len(found)):
            item.fail(lost[0].reason, retry=lost[0].retry)
    if then:
        then([item for item in items if not item.failed])


def _decoded(data: bytes | Unread, file: ImageRecord) -> Pixels | Unread:
    try:
        return data if isinstance(data, Unread) else pixels_of(data, file)
    except BadImage as error:
        return Unread(str(error), retry=False)


def _finish(step: Step, items: Sequence[Item]) -> None:
    step(items)
    for item in items:
        item.done = True
        for row in item.rows:
            row |= {"status": row.get("status", "ok"), "retry": False}
