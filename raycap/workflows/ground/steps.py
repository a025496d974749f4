"""A grounding job's rows: one a query."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from raycap.datasets.referring import Query
from raycap.execution.work import Step, WorkUnit, one_by_one
from raycap.runs.keys import file_key
from raycap.schema import Box, ImageRecord, Row, TextBox, job_schema
from raycap.seeding import digest
from raycap.workflows.ground.grounder import Grounder, Method

_BOX = pa.list_(pa.float64())
SCHEMA = job_schema(
    file_name=pa.string(),
    query=pa.string(),
    boxes=pa.list_(_BOX),
    scores=pa.list_(pa.float32()),
    candidate_order=pa.list_(pa.int32()),
    description=pa.string(),
    bbox=_BOX,
    kind=pa.string(),
)


def query_units(
    queries: Sequence[Query],
    images: Sequence[ImageRecord],
    boxes: Mapping[str, Sequence[Box]] | None,
    fingerprint: str,
) -> list[WorkUnit]:
    """One unit an image, so that its boxes are encoded once. `boxes` is None to generate them."""
    units = {image.file_name: WorkUnit([image], []) for image in images}
    failed, seen, of_image = [], Counter[str](), {}
    for query in queries:
        name, problem = query.file_name, query.problem
        if name in units and name not in of_image:
            # In an order that cannot tell which query a box came with.
            given = None if boxes is None else sorted(boxes.get(name, ()), key=digest)
            of_image[name] = digest(file_key(fingerprint, units[name].files[0]), given)
            units[name].given = given
        if not problem and name not in units:
            continue  # outside the sample
        if not problem and units[name].given == []:
            problem = "no candidate boxes"
        stated = digest(of_image.get(name), name, query.text, query.box, query.kind, problem)
        seen[stated] += 1
        row: Row = {"key": digest(stated, seen[stated]), "file_name": name, "query": query.text}
        row |= {"bbox": query.box, "kind": query.kind}
        if problem:
            failed.append(WorkUnit([], [row]).fail(problem, retry=False))
        else:
            units[name].rows.append(row)
    return [*(unit for unit in units.values() if unit.rows), *failed]


def ground_step(method: Method, describes: bool, device: str, threads: int) -> Step:
    grounder = Grounder(method, device, threads)

    def describe(unit: WorkUnit) -> None:
        rows = _inside(unit)
        if boxes := list(dict.fromkeys(row["bbox"] for row in rows)):
            said = dict(zip(boxes, grounder.describe(unit.photo, np.array(boxes)), strict=True))
            for row in rows:
                row["description"] = said[row["bbox"]]

    def rank(unit: WorkUnit) -> None:
        rows, boxes = _inside(unit), None if unit.given is None else np.array(unit.given)
        rankings = grounder.rank(unit.photo, [row["query"] for row in rows], boxes) if rows else []
        for row, ranking in zip(rows, rankings, strict=True):
            row["boxes"], row["scores"], row["candidate_order"] = (a.tolist() for a in ranking)

    return one_by_one(describe if describes else rank)


def _inside(unit: WorkUnit) -> list[Row]:
    for row in unit.rows:
        if row["bbox"] and not TextBox(*row["bbox"]).touches(unit.photo.shape[1::-1]):
            row |= {"status": "error", "reason": "a box with no area inside the image"}
    return [row for row in unit.rows if row.get("status") != "error"]
