"""What any job gives to the graph: units of work, and the steps done to them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from raycap.datasets.image_files import ImageReader, Unread, pixels_of, stored_size
from raycap.datasets.images import BadImage
from raycap.schema import ImageRecord, Pixels, Row

# Decoded, a packet is ten or twenty times this.
PACKET_FILE_BYTES = 4 << 20
# Packets grow from this share of their size, so that the first rows come soon.
FIRST_PACKET = 1 / 4


@dataclass
class WorkUnit:
    """Some photos, and the rows to make from them. Each stage fills in more of it."""

    files: list[ImageRecord]
    rows: list[Row]
    """Each starts with its `key`, and with what names it. The steps fill in the rest."""
    given: Any = None
    """Whatever else the job's steps are to know."""
    needs_all_files: bool = True
    cost: float = 1
    starts_packet: bool = False
    data: list[bytes | Unread] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    """Each file's pixels, or None if unreadable; then whatever `prepare` makes of them."""
    failed: bool = False
    done: bool = False
    naming: Container[str] | None = None
    """The columns that its rows had before any step."""

    @property
    def id(self) -> str:
        return self.rows[0]["key"]

    @property
    def photo(self) -> Pixels:
        return self.inputs[0]

    def fail(self, reason: str, *, retry: bool) -> WorkUnit:
        """`retry`: the cause is transient, so the next run tries again."""
        failure = {"status": "error", "reason": reason, "retry": retry}
        self.rows = [
            {name: row[name] for name in row if name in (self.naming or row)} | failure
            for row in self.rows
        ]
        self.data, self.inputs, self.failed = [], [], True
        return self

    def drop_spent(self) -> None:
        """Frees what the next stage does not need. Until then a step can be repeated."""
        self.data = []
        self.files = [replace(file, boxes=[], instances=[]) for file in self.files]
        if self.done:
            self.inputs, self.given = [], None


Step = Callable[[Sequence[WorkUnit]], None]
UnitStep = Callable[[WorkUnit], None]
Portion = Callable[[Any], Iterable[WorkUnit]]
"""Some of a job's work, in a small form that a worker can unpack, given the steps' `shared`."""


def one_by_one(work: UnitStep) -> Step:
    def step(units: Sequence[WorkUnit]) -> None:
        for unit in units:
            work(unit)

    return step


@dataclass(frozen=True)
class Steps:
    """How each actor builds its step, and how much work travels together."""

    name: str
    """Of the stage that holds the model."""
    images: str
    model: Callable[[str, int], Step]
    """From a device and a number of threads."""
    packet_cost: float
    download: Callable[[], Any] = lambda: None
    prepare: Callable[[], UnitStep] | None = None
    """Work for the CPU stage, after decoding."""
    score: Callable[[], Step] | None = None
    first_name: str = "decode"
    packet_bytes: int = PACKET_FILE_BYTES
    remote_requests: int = 0
    """For a model behind an endpoint, the most requests that the whole job has open."""
    model_bytes: Callable[[], int] = int
    """What its weights take on a CPU."""
    path: str | None = None
    fallback: Callable[[], Steps] | None = None
    """For when the model's own path is rejected."""
    needs_gpu: bool = True
    """Whether the model could use one."""
    shared: Any = None
    """What all portions need. It is sent once, and may be of a class from a script or notebook."""

    def packets(self, portion: Portion) -> Iterator[list[WorkUnit]]:
        packet: list[WorkUnit] = []
        cost, size, room = 0.0, 0, self.packet_cost * FIRST_PACKET
        for unit in portion(self.shared):
            unit.naming = set(unit.rows[0])
            unit_size = sum(map(stored_size, unit.files))
            cost, size = cost + unit.cost, size + unit_size
            if packet and (unit.starts_packet or cost > room or size > self.packet_bytes):
                yield packet
                packet, cost, size, room = [], unit.cost, unit_size, min(2 * room, self.packet_cost)
            packet.append(unit)
        if packet:
            yield packet


def reading(images: str) -> Step:
    reader = ImageReader(images)

    def read(units: Sequence[WorkUnit]) -> None:
        units = [unit for unit in units if not unit.failed]
        found = iter(reader([file for unit in units for file in unit.files]))
        for unit in units:
            unit.data = [next(found) for _ in unit.files]

    return read


def decoding(prepare: Callable[[], UnitStep] | None) -> Step:
    then = prepare and prepare()

    def decode(unit: WorkUnit) -> None:
        found = list(map(_decoded, unit.data, unit.files))
        unit.inputs = [None if isinstance(photo, Unread) else photo for photo in found]
        lost = sorted((u for u in found if isinstance(u, Unread)), key=lambda u: not u.retry)
        if lost and (unit.needs_all_files or lost[0].retry or len(lost) == len(found)):
            unit.fail(lost[0].reason, retry=lost[0].retry)
        elif then:
            then(unit)

    return one_by_one(decode)


def _decoded(data: bytes | Unread, file: ImageRecord) -> Pixels | Unread:
    try:
        return data if isinstance(data, Unread) else pixels_of(data, file)
    except BadImage as error:
        return Unread(str(error), retry=False)


def completing(step: Step, units: Sequence[WorkUnit]) -> None:
    step(units)
    for unit in units:
        unit.done = True
        for row in unit.rows:
            row.setdefault("status", "ok")
            row.setdefault("retry", False)
