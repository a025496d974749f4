"""True and predicted boxes, drawn on their photos."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from raycap.report.page import render
from raycap.report.pictures import jpeg_uri, photo_if_present, thumbnail
from raycap.report.tables import Ranged, Table
from raycap.schema import ImageRecord, Pixels, Row
from raycap.workflows.ground.analysis import MEASURES, hits_of

TRUE, PREDICTED = (0, 200, 120), (255, 120, 0)
CARDS = 60


def with_boxes(
    pixels: Pixels, boxes: Sequence[tuple[Sequence[float], tuple[int, int, int]]], side: int
) -> Pixels:
    drawn = thumbnail(pixels, side)
    scale, corner = drawn.shape[1] / pixels.shape[1], np.array(drawn.shape[1::-1]) - 2
    for place, (box, colour) in enumerate(boxes):
        ends = np.cumsum(np.reshape(box, (2, 2)), 0) * scale
        low, high = ends.round().clip(1, np.maximum(1, corner)).astype(int).tolist()
        cv2.rectangle(drawn, low, high, colour, 2 + 2 * (len(boxes) - 1 - place))
    return drawn


def recall_table(summary: dict[str, Any]) -> Table:
    rows = [
        [r["queries"], r["method"], r["n"], *(Ranged.from_estimate(r[m], True) for m in MEASURES)]
        for r in summary["recall"]
    ]
    return Table("recall", ["queries", "method", "n", "R@1", "R@10", "oracle"], rows)


def grounding_page(summary: dict[str, Any], record: dict[str, Any], rows: Sequence[Row]) -> bytes:
    cards, images = [], record["spec"]["images"]
    for row in rows:
        boxes = [(row["bbox"], TRUE)] if row["bbox"] else []
        boxes += [(box, PREDICTED) for box in (row["boxes"] or [])[:1]]
        photo = photo_if_present(images, ImageRecord("", row["file_name"]))
        picture = None if photo is None else jpeg_uri(with_boxes(photo, boxes, 360))
        cards.append(
            row | {"picture": picture, "hit": hits_of(row)[0] if len(boxes) == 2 else None}
        )
    tables = [
        recall_table(summary),
        Table("errors", ["reason", "rows"], list(summary["errors"].items())),
        Table.of_settings(record),
    ]
    return render(
        __package__,
        "ground.html",
        title=summary["model"],
        summary=summary,
        tables=tables,
        cards=cards,
    )
