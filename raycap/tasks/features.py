"""A frozen encoder's features of images, or of boxes in them, for training."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from raycap.models.small.design import EncoderChoice, squashed
from raycap.models.small.regions import crop, positions_of, region_tiles
from raycap.schema import item_schema
from raycap.seeding import generator
from raycap.tasks.items import Item, item_steps, one_by_one
from raycap.tasks.work import Step, Steps

SCHEMA = item_schema(
    file_name=pa.string(),
    tokens=pa.int32(),
    width=pa.int32(),
    features=pa.large_binary(),
    conditions=pa.binary(),
)
LEAST_CROP = 0.75


def feature_steps(images: str, encoder: EncoderChoice) -> Steps:
    """A row has a `box`, or else says whether to `flip` and gives any seed to `crop` by."""
    return item_steps(
        "encode",
        images,
        partial(_encode, encoder),
        lambda: encoder.files.folder(weights=True),
        lambda: one_by_one(partial(_make_tiles, encoder.side)),
    )


def _make_tiles(side: int, item: Item) -> None:
    photo = item.photo
    if "box" in item.rows[0]:
        boxes = np.array([row["box"] for row in item.rows])
        item.photos = region_tiles(photo, boxes, side)
        for row, position in zip(item.rows, positions_of(photo, boxes), strict=True):
            row["position"] = position
        return
    item.photos = []
    for row in item.rows:
        view = photo[:, ::-1] if row["flip"] else photo
        if row["crop"] is not None:
            random, size = generator(row["crop"], row["file_name"]), np.array(view.shape[1::-1])
            extent = size * random.uniform(LEAST_CROP, 1, 2)
            view = crop(view, np.r_[(size - extent) * random.random(2), extent])
        item.photos.append(squashed(view, side))


def _encode(choice: EncoderChoice, device: str, threads: int) -> Step:
    from raycap.models.devices import training_dtype, use_threads
    from raycap.models.small.encoders import Encoder
    from raycap.models.small.trained import conditions_of

    use_threads(threads)
    encoder = Encoder(choice, device, training_dtype(device))

    def encode(items: Sequence[Item]) -> None:
        encoded = encoder([tile for item in items for tile in item.photos]).cpu()
        for item, its in zip(items, encoded.split([len(i.photos) for i in items]), strict=True):
            for row, features in zip(item.rows, its[-len(item.rows) :], strict=True):
                row["tokens"], row["width"] = features.shape
                row["features"] = features.half().numpy().tobytes()
                if "box" in row:
                    conditions = conditions_of(its[0], row["position"][None])
                    row["conditions"] = conditions.half().numpy().tobytes()

    return encode
