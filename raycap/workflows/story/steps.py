"""A story job's rows: one for each story, tier, strategy and probe."""

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.session import Session
from raycap.execution.work import Step, WorkUnit, one_by_one
from raycap.runs.keys import file_key
from raycap.schema import ImageRecord, Row, job_schema
from raycap.seeding import digest, generator
from raycap.workflows.story.albums import Album
from raycap.workflows.story.telling import tell

PROBES = ("blank", "swap", "shuffle")
_TEXTS = pa.list_(pa.string())
SCHEMA = job_schema(
    story_id=pa.string(),
    tier=pa.string(),
    strategy=pa.string(),
    probe=pa.string(),
    sentences=_TEXTS,
    photos=_TEXTS,
    missing=_TEXTS,
    descriptions=_TEXTS,
    altered=pa.list_(pa.int32()),
    displaced=_TEXTS,
)


class Telling(NamedTuple):
    tier: str
    strategy: str
    probe: str | None = None


def story_units(
    albums: Sequence[Album],
    files: Mapping[str, ImageRecord],
    tellings: Sequence[Telling],
    fingerprint: str,
) -> list[WorkUnit]:
    """Stories over the same photos share a unit, and so are told once."""
    units: dict[tuple[str, ...], WorkUnit] = {}
    everywhere = sorted({name for album in albums for name in album.photos if name in files})
    for album in albums:
        own = [files[name] for name in album.photos if name in files]
        stranger = (
            _stranger(album, everywhere) if any(t.probe == "swap" for t in tellings) else None
        )
        shown = [*own, *([files[stranger]] if stranger and own else [])]
        unit = units.setdefault(album.photos, WorkUnit(shown, [], len(own), needs_all_files=False))
        keys = [file_key(fingerprint, file) for file in shown]
        for telling in tellings:
            if (telling.probe == "swap" and not stranger) or (
                telling.probe == "shuffle" and len(own) < 2
            ):
                continue
            used = keys if telling.probe == "swap" else keys[: len(own)]
            unit.rows.append(
                {
                    "key": digest(album.story_id, album.photos, used, telling),
                    "story_id": album.story_id,
                }
                | telling._asdict()
                | {"missing": [name for name in album.photos if name not in files]}
            )
        if not own:
            unit.fail("none of its photos is there", retry=False)
    return list(units.values())


def _stranger(album: Album, everywhere: Sequence[str]) -> str | None:
    """A photo of another album."""
    start = int(digest(album.photos), 16)
    tried = (everywhere[(start + n) % len(everywhere)] for n in range(len(everywhere)))
    return next((name for name in tried if name not in album.photos), None)


def story_step(
    engine: LocalEngine, visual: Container[str], seed: int, device: str, threads: int
) -> Step:
    from raycap.workflows.story.storyteller import Storyteller

    model = Session(engine, device, threads).model

    def work(unit: WorkUnit) -> None:
        readable = [n for n, photo in enumerate(unit.inputs) if photo is not None]
        names = [unit.files[n].file_name for n in readable]
        order = [place for place, n in enumerate(readable) if n < unit.given]
        if not order:
            unit.fail("none of its photos can be read", retry=False)
            return
        photos = [unit.inputs[n] for n in readable]
        teller = Storyteller(
            model, [*photos, np.zeros_like(photos[len(order) // 2])], engine.takes_questions
        )
        told = cache(lambda shown, tier, strategy: tell(teller, shown, tier, strategy, visual))
        unread = [f.file_name for f in unit.files[: unit.given] if f.file_name not in names]
        for row in unit.rows:
            shown = _probed(
                order, row, len(photos), generator(seed, "shuffle", names[: len(order)])
            )
            row["missing"] = list(dict.fromkeys([*row["missing"], *unread]))
            row["sentences"] = told(tuple(shown), row["tier"], row["strategy"])
            row["photos"] = [[*names, None][n] for n in shown]
            row["descriptions"] = list(map(teller.description, shown))
            row["altered"] = [place for place, photo in enumerate(shown) if photo != place]
            row["displaced"] = list(map(teller.description, row["altered"]))

    return one_by_one(work)


def _probed(order: list[int], row: Row, blank: int, random: np.random.Generator) -> list[int]:
    """The middle photo blanked or swapped, or every photo moved."""
    shown = list(order)
    if row["probe"] == "shuffle":
        cycle = random.permutation(len(order)).tolist()
        for place, photo in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            shown[place] = photo
    elif row["probe"] == "blank" or (row["probe"] == "swap" and blank > len(order)):
        shown[len(order) // 2] = blank if row["probe"] == "blank" else len(order)
    return shown
