"""Python objects as Ray Data blocks: one row holds a pickled list of them.

A failure that the user must hear of travels in the same way, and so arrives as it was raised.
"""

from __future__ import annotations

import pickle
from typing import Any

import pyarrow as pa

from raycap.errors import RaycapError


def to_block(content: list[Any] | RaycapError) -> pa.Table:
    return pa.table({"packet": pa.array([pickle.dumps(content, protocol=5)], pa.large_binary())})


def from_block(block: pa.Table) -> list[Any]:
    """The objects of all its rows. Raises the failure that one of them carries."""
    found = []
    for cell in block["packet"]:
        if isinstance(content := pickle.loads(cell.as_buffer()), RaycapError):
            raise content
        found += content
    return found
