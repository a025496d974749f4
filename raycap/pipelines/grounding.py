"""`raycap ground`, for a file of queries and for one phrase."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from heapq import nsmallest
from typing import Any

from raycap import storage
from raycap.analysis.grounding import recalls
from raycap.datasets.image_files import load_photo
from raycap.datasets.images import encode_png
from raycap.datasets.manifest import sample_images
from raycap.datasets.referring import MOST_QUERY_LETTERS, read_referring
from raycap.errors import InputError
from raycap.models.engine import own_device
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.items import ItemJob, judged, run_items
from raycap.report.grounding import CARDS, PREDICTED, grounding_page, with_boxes
from raycap.runs.folder import REPORT, RunFolder
from raycap.schema import Row
from raycap.seeding import digest
from raycap.spec import GroundSpec, LocateSpec, SpecSource, load_spec
from raycap.tasks.ground.grounder import Grounder, Method
from raycap.tasks.ground.job import SCHEMA, ground_step, query_items
from raycap.tasks.items import item_steps
from raycap.words import words

MOST_GIVEN_BOXES = 2000
SHOWN_BOXES = 10


def ground(spec: SpecSource = None, **options: Any) -> RunResult:
    """Ranks candidate boxes for each query, or with `describe` says what each given box holds."""
    settings = load_spec(GroundSpec, spec, options)
    images = sample_images(settings.model_copy(update={"limit": None})).images
    describes, source = settings.describe, settings.candidates
    referring = read_referring(settings.queries, images, settings.split, needs_text=not describes)
    boxes = None
    if not describes and source.lower() == "annotated":
        boxes = referring.boxes
    elif not describes and source.lower() != "generated":
        boxes = read_referring(storage.absolute(source), images, needs_text=False).boxes
    for name, its in (boxes or {}).items():
        if len(its) > MOST_GIVEN_BOXES:
            raise InputError(f"{source}: {name} has over the limit of {MOST_GIVEN_BOXES} boxes")
    asked_about = {query.file_name for query in referring.queries}
    images = [image for image in images if image.file_name in asked_about][: settings.limit]

    method = Method.resolve(
        settings, generates=boxes is None and not describes, describes=describes
    )
    model = method.identity | {
        "candidates": "none" if describes else "given" if boxes else "generated"
    }
    items = query_items(referring.queries, images, boxes, digest(model))
    steps = item_steps(
        "ground", settings.images, partial(ground_step, method, describes), method.download
    )
    job, folder = (
        ItemJob("ground", model, items, steps, SCHEMA, "queries", 2),
        RunFolder(settings.out),
    )

    def rows() -> Iterator[Row]:
        return (row for _, shard in folder.shards() for row in shard.to_pylist())

    def write_page(summary: dict[str, Any]) -> None:
        done = (row for row in rows() if row["status"] == "ok")
        sample = nsmallest(CARDS, done, key=lambda row: digest(row["file_name"], row["query"]))
        folder.write(REPORT, grounding_page(summary, folder.stored_record(), sample))

    def sum_up() -> dict[str, Any]:
        return {"model": method.files.name, "recall": recalls(rows(), settings.seed)}

    return judged(job, folder, run_items(job, settings, folder, sum_up, then=write_page))


def locate(image: str | os.PathLike[str], phrase: str, **options: Any) -> dict[str, Any]:
    """The boxes that one phrase may mean, best first. Draws the best into `out`."""
    spec = load_spec(LocateSpec, None, options)
    if not words(phrase) or len(phrase) > MOST_QUERY_LETTERS:
        raise InputError(f"a phrase has some words, and at most {MOST_QUERY_LETTERS} characters")
    pixels, method = load_photo(os.fspath(image)), Method.resolve(spec, generates=True)
    (ranking,) = Grounder(method, own_device(spec.device), None).rank(pixels, [phrase])
    png = storage.join(spec.out, f"{os.path.basename(image)}.{'_'.join(words(phrase)):.60}.png")
    storage.write(png, encode_png(with_boxes(pixels, [(ranking.boxes[0], PREDICTED)], 1280)))
    return {"query": phrase, "boxes": ranking.boxes[:SHOWN_BOXES].tolist(), "png": png}
