"""Counts each file in a Ray Data task, and merges the partial sums there, as a tree."""

import math
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import ray

from raycap.errors import RaycapError, first_line
from raycap.execution.blocks import from_block, to_block
from raycap.execution.cluster import data_context
from raycap.metrics.priors.counts import WordCounts

FAN_IN = 8


def count_on_ray(files: list[str], count: Callable[[str], WordCounts]) -> WordCounts:
    """Only the total reaches the driver."""
    with data_context():
        dataset = ray.data.from_blocks([to_block([file]) for file in files])
        dataset = dataset.map_batches(partial(_count, count), batch_format="pyarrow")
        left = len(files)
        while left > 1:
            # Each level reserves a little less than the one before, which keeps Ray from fusing
            # them into a single task that would count every file alone.
            left = math.ceil(left / FAN_IN)
            dataset = dataset.map_batches(
                _merge, batch_size=FAN_IN, batch_format="pyarrow", num_cpus=1 - 1 / (left + 1)
            )
    try:
        blocks = list(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
    except ray.exceptions.RayError as error:
        raise RaycapError(f"Ray gave up: {first_line(error)}") from error
    return WordCounts.merged(part for block in blocks for part in from_block(block))


def _count(count: Callable[[str], WordCounts], block: pa.Table) -> pa.Table:
    try:
        return to_block([WordCounts.merged(map(count, from_block(block)))])
    except RaycapError as error:
        return to_block(error)


def _merge(block: pa.Table) -> pa.Table:
    try:
        return to_block([WordCounts.merged(from_block(block))])
    except RaycapError as error:
        return to_block(error)
