"""A grounding job's rows: one a query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from raycap.datasets.referring import Query
from raycap.schema import Box, ImageRecord, Row, TextBox, item_schema
from raycap.seeding import digest
from raycap.tasks.ground.grounder import Grounder, Method
from raycap.tasks.items import Item, failed_item, one_by_one
from raycap.tasks.plan import file_key
from raycap.tasks.work import Step

_BOX = pa.list_(pa.float64())
SCHEMA = item_schema(
    file_name=pa.string(),
    query=pa.string(),
    boxes=pa.list_(_BOX),
    scores=pa.list_(pa.float32()),
    candidate_order=pa.list_(pa.int32()),
    description=pa.string(),
    bbox=_BOX,
    kind=pa.string(),
)


def query_items(
    queries: Sequence[Query],
    images: Sequence[ImageRecord],
    boxes: Mapping[str, Sequence[Box]] | None,
    fingerprint: str,
) -> list[Item]:
    """One item an image, so that its boxes are encoded once. `boxes` is None to generate them."""
    items = {image.file_name: Item([image], []) for image in images}
    failed, seen, of_image = [], Counter[str](), {}
    for query in queries:
        name, problem = query.file_name, query.problem
        if name in items and name not in of_image:
            # In an order that cannot tell which query a box came with.
            given = None if boxes is None else sorted(boxes.get(name, ()), key=digest)
            of_image[name] = digest(file_key(fingerprint, items[name].files[0]), given)
            items[name].given = given
        if not problem and name not in items:
            continue  # outside the sample
        if not problem and items[name].given == []:
            problem = "no candidate boxes"
        stated = digest(of_image.get(name), name, query.text, query.box, query.kind, problem)
        seen[stated] += 1
        row: Row = {"key": digest(stated, seen[stated]), "file_name": name, "query": query.text}
        row |= {"bbox": query.box, "kind": query.kind}
        if problem:
            failed.append(failed_item(row, problem))
        else:
            items[name].rows.append(row)
    return [*(item for item in items.values() if item.rows), *failed]


def ground_step(method: Method, describes: bool, device: str, threads: int) -> Step:
    grounder = Grounder(method, device, threads)

    def describe(item: Item) -> None:
        rows = _inside(item)
        if boxes := list(dict.fromkeys(row["bbox"] for row in rows)):
            said = dict(zip(boxes, grounder.describe(item.photo, np.array(boxes)), strict=True))
            for row in rows:
                row["description"] = said[row["bbox"]]

    def rank(item: Item) -> None:
        rows, boxes = _inside(item), None if item.given is None else np.array(item.given)
        rankings = grounder.rank(item.photo, [row["query"] for row in rows], boxes) if rows else []
        for row, ranking in zip(rows, rankings, strict=True):
            row["boxes"], row["scores"], row["candidate_order"] = (a.tolist() for a in ranking)

    return one_by_one(describe if describes else rank)


def _inside(item: Item) -> list[Row]:
    for row in item.rows:
        if row["bbox"] and not TextBox(*row["bbox"]).touches(item.photo.shape[1::-1]):
            row |= {"status": "error", "reason": "a box with no area inside the image"}
    return [row for row in item.rows if row.get("status") != "error"]
