"""Did the ablation work? The words that OCR reads before a text fill, and after it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from raycap import storage
from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.scene import Scene
from raycap.execution.job import Job
from raycap.execution.work import Step, Steps, WorkUnit, one_by_one
from raycap.perception.ocr import Line, TextReader, ocr_signature
from raycap.runs.folder import RunFolder
from raycap.runs.keys import oriented_key
from raycap.runs.record import new_record
from raycap.schema import ImageRecord, TextBox, job_schema
from raycap.seeding import digest
from raycap.words import words
from raycap.workflows.study.analysis.text_checks import READABILITY
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import PlannedImage

SCHEMA = job_schema(
    file_name=pa.string(), ablation=pa.string(), words=pa.int32(), readable=pa.int32()
)


def readability_units(images: Iterable[PlannedImage], fingerprint: str) -> list[WorkUnit]:
    units = []
    for planned in images:
        image = planned.image
        of_image = oriented_key(fingerprint, image)
        rows = [
            {"key": digest(of_image, key[-16:], image.boxes), "file_name": image.file_name}
            | {"ablation": ablation.name}
            for key, ablation in planned.variants.items()
            if ablation and ablation.region == "text" and any(box.legible for box in image.boxes)
        ]
        if rows:
            units.append(WorkUnit([image], rows, image.boxes))
    return units


def reread(seed: int, device: str, threads: int) -> Step:
    reader = TextReader(threads)

    def count(unit: WorkUnit) -> None:
        image = replace(unit.files[0], boxes=unit.given)
        scene, lines = Scene(unit.photo, image, seed), reader.read(unit.photo)
        hidden = [(line, said) for line in lines if (said := _hidden_words(line, image))]
        for row in unit.rows:
            try:
                variant = scene.variant(parse_ablation(row["ablation"]))[0]
            except Skipped:
                row |= {"words": 0, "readable": 0}
                continue
            after = reader.reread(variant, [line for line, _ in hidden])
            left = (
                said & Counter(words(now)) for (_, said), now in zip(hidden, after, strict=True)
            )
            row["words"] = sum(said.total() for _, said in hidden)
            row["readable"] = sum(said.total() for said in left)

    return one_by_one(count)


def _hidden_words(line: Line, image: ImageRecord) -> Counter[str]:
    """Those of its words that a text box in the same place also has."""
    annotated = Counter(w for box in image.boxes if _meet(box, line.box) for w in words(box.text))
    return Counter(word for word in words(line.text) if len(word) > 1) & annotated


def _meet(box: TextBox, other: list[float]) -> bool:
    x, y, width, height = other
    return box._replace(x=box.x - x, y=box.y - y).touches((width, height))


def check_readability(
    spec: RunSpec, images: Iterable[PlannedImage], earlier: Sequence[str]
) -> None:
    model = {"ocr": ocr_signature()}
    Job(
        spec,
        RunFolder(storage.join(spec.out, READABILITY)),
        new_record(READABILITY, spec, model=model),
        Steps("ocr", spec.images, partial(reread, spec.seed), 8, needs_gpu=False),
        SCHEMA,
        "text fills",
        readability_units(images, digest(model)),
        [RunFolder(storage.join(run, READABILITY)) for run in earlier],
    ).complete()
