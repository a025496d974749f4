"""Did the ablation work? The words that OCR reads before a text fill, and after it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from raycap.ablation.names import Ablation
from raycap.ablation.scene import Scene, Skipped
from raycap.models.ocr import Line, TextReader
from raycap.schema import ImageRecord, TextBox, item_schema
from raycap.seeding import digest
from raycap.tasks.items import Item, one_by_one
from raycap.tasks.plan import Plan, oriented_key
from raycap.tasks.work import Step
from raycap.words import words

SCHEMA = item_schema(
    file_name=pa.string(), ablation=pa.string(), words=pa.int32(), readable=pa.int32()
)


def readability_items(plan: Plan, fingerprint: str) -> list[Item]:
    items = []
    for planned in plan.images:
        image = planned.image
        of_image = oriented_key(fingerprint, image)
        rows = [
            {"key": digest(of_image, key[-16:], image.boxes), "file_name": image.file_name}
            | {"ablation": ablation.name}
            for key, ablation in planned.variants.items()
            if ablation and ablation.region == "text" and any(box.legible for box in image.boxes)
        ]
        if rows:
            items.append(Item([replace(image, instances=[], references=[])], rows))
    return items


def reread(threads: int) -> Step:
    reader = TextReader(threads)

    def count(item: Item) -> None:
        scene, lines = Scene(item.photo, item.files[0], 0), reader.read(item.photo)
        hidden = [(line, said) for line in lines if (said := _hidden_words(line, item.files[0]))]
        for row in item.rows:
            try:
                variant = scene.variant(Ablation.parse(row["ablation"]))[0]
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
