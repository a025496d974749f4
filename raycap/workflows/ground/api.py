"""`raycap ground`, for a file of queries and for one phrase."""

import os
from collections.abc import Iterator
from functools import partial
from heapq import nsmallest
from typing import Any

from raycap import storage
from raycap.captioners.engine import own_device
from raycap.datasets.image_files import load_photo
from raycap.datasets.images import encode_png
from raycap.datasets.manifest import sample_images
from raycap.datasets.referring import MAX_QUERY_LETTERS, read_referring
from raycap.errors import InputError
from raycap.execution.job import Job
from raycap.execution.work import Steps
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult
from raycap.runs.record import Record, new_record
from raycap.schema import Row
from raycap.seeding import digest
from raycap.words import words
from raycap.workflows.ground.analysis import recalls
from raycap.workflows.ground.grounder import Grounder, Method
from raycap.workflows.ground.options import GroundSpec, LocateSpec
from raycap.workflows.ground.report import CARDS, PREDICTED, grounding_page, with_boxes
from raycap.workflows.ground.steps import SCHEMA, ground_step, query_units

MAX_GIVEN_BOXES = 2000
SHOWN_BOXES = 10


@takes(GroundSpec)
def ground(spec: GroundSpec) -> RunResult:
    """Ranks candidate boxes for each query, or with `describe` says what each given box holds."""
    images = list(sample_images(spec.updated(limit=None)).images)
    describes, source = spec.describe, spec.candidates
    referring = read_referring(spec.queries, images, spec.split, needs_text=not describes)
    boxes = None
    if not describes and source.lower() == "annotated":
        boxes = referring.boxes
    elif not describes and source.lower() != "generated":
        boxes = read_referring(storage.absolute(source), images, needs_text=False).boxes
    for name, its in (boxes or {}).items():
        if len(its) > MAX_GIVEN_BOXES:
            raise InputError(f"{source}: {name} has over the limit of {MAX_GIVEN_BOXES} boxes")
    asked_about = {query.file_name for query in referring.queries}
    images = [image for image in images if image.file_name in asked_about][: spec.limit]

    method = Method.resolve(spec, generates=boxes is None and not describes, describes=describes)
    model = method.identity | {
        "candidates": "none" if describes else "given" if boxes else "generated"
    }
    units = query_units(referring.queries, images, boxes, digest(model))
    steps = Steps(
        "ground", spec.images, partial(ground_step, method, describes), 2, method.download
    )
    folder, record = RunFolder(spec.out), new_record("ground", spec, model=model)

    def rows() -> Iterator[Row]:
        return (row for _, shard in folder.shards() for row in shard.to_pylist())

    def page(summary: dict[str, Any], record: Record) -> bytes:
        done = (row for row in rows() if row["status"] == "ok")
        sample = nsmallest(CARDS, done, key=lambda row: digest(row["file_name"], row["query"]))
        return grounding_page(summary, record, sample)

    def findings() -> dict[str, Any]:
        return {"model": method.files.name, "recall": recalls(rows(), spec.seed)}

    return Job(
        spec, folder, record, steps, SCHEMA, "queries", units, findings=findings, page=page
    ).run()


@takes(LocateSpec)
def locate(spec: LocateSpec) -> dict[str, Any]:
    """The boxes that one phrase may mean, best first. Draws the best into `out`."""
    image, phrase = spec.image, spec.phrase
    if not words(phrase) or len(phrase) > MAX_QUERY_LETTERS:
        raise InputError(f"a phrase has some words, and at most {MAX_QUERY_LETTERS} characters")
    pixels, method = load_photo(image), Method.resolve(spec, generates=True)
    (ranking,) = Grounder(method, own_device(spec.device), None).rank(pixels, [phrase])
    png = storage.join(spec.out, f"{os.path.basename(image)}.{'_'.join(words(phrase)):.60}.png")
    storage.write(png, encode_png(with_boxes(pixels, [(ranking.boxes[0], PREDICTED)], 1280)))
    return {"query": phrase, "boxes": ranking.boxes[:SHOWN_BOXES].tolist(), "png": png}
