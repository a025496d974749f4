"""Python objects as Ray Data blocks: one row holds a pickled list of them.

A failure that the user must hear of travels in the same way, and so arrives as it was raised.
"""

import pickle
import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from raycap.errors import RaycapError


def to_block(content: list[Any] | RaycapError) -> pa.Table:
    data = pa.py_buffer(pickle.dumps(content, protocol=5))
    offsets = pa.py_buffer(np.array([0, data.size], np.int64))  # `pa.array` would copy the data
    return pa.table({"packet": pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])})


def from_block(block: pa.Table) -> list[Any]:
    """The objects of all its rows. Raises the failure that one of them carries."""
    found = []
    for cell in block["packet"]:
        if isinstance(content := pickle.loads(cell.as_buffer()), RaycapError):
            raise content
        found += content
    return found


def to_small_block(content: Any) -> pa.Table:
    """For what waits long in the object store."""
    return to_block([zlib.compress(pickle.dumps(content), 1)])


def from_small_block(block: pa.Table) -> Any:
    return pickle.loads(zlib.decompress(*from_block(block)))
