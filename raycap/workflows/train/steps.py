"""A frozen encoder's features of images, or of boxes in them, for training."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from raycap.captioners.small.design import EncoderChoice, squashed
from raycap.captioners.small.regions import crop, positions_of, region_tiles
from raycap.execution.work import Step, Steps, WorkUnit
from raycap.schema import job_schema
from raycap.seeding import generator

SCHEMA = job_schema(
    file_name=pa.string(),
    tokens=pa.int32(),
    width=pa.int32(),
    features=pa.large_binary(),
    conditions=pa.binary(),
)
MIN_CROP = 0.75


def feature_steps(images: str, encoder: EncoderChoice) -> Steps:
    """A row has a `box`, or else says whether to `flip` and gives any seed to `crop` by."""
    download = partial(encoder.files.folder, weights=True)
    make_tiles = partial(_make_tiles, encoder.side)
    return Steps("encode", images, partial(_encode, encoder), 32, download, lambda: make_tiles)


def _make_tiles(side: int, unit: WorkUnit) -> None:
    photo = unit.photo
    if "box" in unit.rows[0]:
        boxes = np.array([row["box"] for row in unit.rows])
        unit.inputs = region_tiles(photo, boxes, side)
        for row, position in zip(unit.rows, positions_of(photo, boxes), strict=True):
            row["position"] = position
        return
    unit.inputs = []
    for row in unit.rows:
        view = photo[:, ::-1] if row["flip"] else photo
        if row["crop"] is not None:
            random, size = generator(row["crop"], row["file_name"]), np.array(view.shape[1::-1])
            extent = size * random.uniform(MIN_CROP, 1, 2)
            view = crop(view, np.r_[(size - extent) * random.random(2), extent])
        unit.inputs.append(squashed(view, side))


def _encode(choice: EncoderChoice, device: str, threads: int) -> Step:
    from raycap.captioners.small.encoders import Encoder
    from raycap.captioners.small.trained import conditions_of
    from raycap.nn.devices import use_threads
    from raycap.nn.products import fast_dtype

    use_threads(threads)
    encoder = Encoder(choice, device, fast_dtype(device))

    def encode(units: Sequence[WorkUnit]) -> None:
        encoded = encoder([tile for unit in units for tile in unit.inputs]).cpu()
        for unit, its in zip(units, encoded.split([len(i.inputs) for i in units]), strict=True):
            for row, features in zip(unit.rows, its[-len(unit.rows) :], strict=True):
                row["tokens"], row["width"] = features.shape
                row["features"] = features.half().numpy().tobytes()
                if "box" in row:
                    conditions = conditions_of(its[0], row["position"][None])
                    row["conditions"] = conditions.half().numpy().tobytes()

    return encode
