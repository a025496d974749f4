"""The unit of work that travels through the graph, and how jobs are packed."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

from raycap.ablation.names import NOISE, TEXT_REGIONS, Ablation
from raycap.ablation.scene import from_box
from raycap.models.interface import Caption, Request
from raycap.schema import ImageRecord, Row
from raycap.tasks.plan import IMAGE_KEY_LENGTH, Plan, row_name

# Hiding text changes about a third of an image's tiles.
SMALL_REGION_TILES = 1 / 3
# A packet's file bytes wait in memory until they are decoded.
PACKET_FILE_BYTES = 32 << 20


@dataclass
class Job:
    """One image and some of its variants. Each stage fills in more of it."""

    image: ImageRecord
    variants: dict[str, Ablation | None]
    known: Caption | None = None
    data: bytes = b""
    request: Request | None = None
    rows: list[Row] = field(default_factory=list)
    failed: bool = False

    @property
    def id(self) -> str:
        return next(iter(self.variants))

    def row(self, key: str, status: str, reason: str | None = None) -> Row:
        ablation = self.variants[key]
        return {
            "key": key,
            "image_id": self.image.image_id,
            "file_name": self.image.file_name,
            "group": self.image.group,
            "ablation": row_name(ablation),
            "from_box": ablation and from_box(ablation, self.image),
            "status": status,
            "reason": reason,
            "retry": False,
        }

    def drop_spent(self) -> None:
        """Frees what the next stage does not need. Until then a step can be repeated."""
        if self.rows:
            self.data = b""
            self.image.boxes = []
            self.image.instances = [i._replace(polygons=[], rle="") for i in self.image.instances]
        if self.rows and "original" in self.rows[0]:
            self.request = None

    def fail(self, reason: str, *, retry: bool) -> None:
        """`retry`: the cause may pass, so the next run tries again."""
        self.rows = [self.row(key, "error", reason) | {"retry": retry} for key in self.variants]
        self.data, self.request, self.failed = b"", None, True


def packets(
    plan: Plan,
    missing: Container[str],
    known: Mapping[str, Caption],
    tiles_per_image: int,
    tiles_per_packet: int,
) -> Iterator[list[Job]]:
    """The missing rows, in packets of about `tiles_per_packet` distinct tiles."""
    # Splitting an image means preparing its original twice, so a job may be somewhat larger.
    tiles_per_job = 1.6 * tiles_per_packet
    packet: list[Job] = []
    packet_tiles, packet_bytes = 0.0, 0
    for planned in plan.images:
        jobs: list[Job] = []
        tiles: list[float] = []
        for key, ablation in planned.variants.items():
            if key not in missing:
                continue
            cost = _new_tiles(ablation, tiles_per_image)
            if not jobs or tiles[-1] + cost > tiles_per_job:
                jobs.append(Job(planned.image, {}, known.get(key[:IMAGE_KEY_LENGTH])))
                tiles.append(tiles_per_image)
            jobs[-1].variants[key] = ablation
            tiles[-1] += cost
        for job, job_tiles in zip(jobs, tiles, strict=True):
            packet_tiles += job_tiles
            packet_bytes += job.image.file_size
            if packet and (packet_tiles > tiles_per_packet or packet_bytes > PACKET_FILE_BYTES):
                yield packet
                packet, packet_tiles, packet_bytes = [], job_tiles, job.image.file_size
            packet.append(job)
    if packet:
        yield packet


def _new_tiles(ablation: Ablation | None, tiles_per_image: int) -> float:
    if ablation is None:
        return 0
    is_small = ablation == NOISE or ablation.region in TEXT_REGIONS
    return max(1, tiles_per_image * (SMALL_REGION_TILES if is_small else 1))
