"""What a process does with the memory that it frees."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

# Just under the size beyond which glibc never adapts.
LARGEST_REUSED_BYTES = 31 << 20
_ARROWS_OWN = pa.default_memory_pool()


def release_unused() -> None:
    """Freed memory stays with its allocator until it is asked for."""
    _ARROWS_OWN.release_unused()
    pa.system_memory_pool().release_unused()


@contextmanager
def one_allocator() -> Iterator[None]:
    """Arrow takes NumPy's, so that each can use what the other frees."""
    before = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(before)


def reuse_large_buffers() -> None:
    """Or each photo's arrays come fresh from the system, with a fault for every page.

    glibc keeps freed buffers only up to the size of the largest one that it has seen freed.
    """
    bytes(LARGEST_REUSED_BYTES)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work that makes millions of objects and no cycles, where looking doubles its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
