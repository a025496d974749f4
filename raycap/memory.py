"""Freed memory stays with its allocator, and Arrow and NumPy cannot use each other's."""

import pyarrow as pa


def release_unused() -> None:
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
