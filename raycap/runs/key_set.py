"""A job's row keys in arrays, which take a quarter of the memory of a set of strings."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, MutableSet

import numpy as np
import pyarrow as pa


def as_bytes(keys: pa.ChunkedArray | pa.Array) -> np.ndarray:
    return np.array(keys.fill_null("").cast(pa.binary()).to_pylist(), "S")


class KeySet(MutableSet[str]):
    """Some of a fixed array of distinct keys: at first, all."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys, self._order = keys, keys.argsort()
        self.held = np.ones(len(keys), bool)
        self._count = len(keys)
        # Resuming asks about each shard several times in a row. Copies share this.
        self._last_search = [keys[:0], self._order[:0]]

    @classmethod
    def of(cls, keys: Iterable[str]) -> KeySet:
        return cls(np.unique(np.array(list(keys), "S")))

    def copy(self) -> KeySet:
        twin = copy.copy(self)
        twin.held = self.held.copy()
        return twin

    def places(self, keys: np.ndarray, *, as_prefixes: bool = False) -> np.ndarray:
        """In the array, held or not, and -1 for a stranger. A prefix finds one key that has it."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        asked, places = self._last_search
        if not np.array_equal(asked, keys):
            ascending = keys.argsort()  # so that each search finds its path in the cache
            after = self.keys.searchsorted(keys[ascending], sorter=self._order)
            places = np.empty_like(after)
            places[ascending] = self._order[after.clip(max=len(self.keys) - 1)]
            self._last_search[:] = keys.copy(), places
        found = self.keys[places].astype(keys.dtype) if as_prefixes else self.keys[places]
        return np.where(found == keys, places, -1)

    def take(self, keys: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Removes those that are allowed and held, and marks the first of each."""
        places, taken = self.places(keys), np.zeros(len(keys), bool)
        rows = np.flatnonzero(allowed & (places >= 0))
        rows = rows[self.held[places[rows]]]
        taken[rows[np.unique(places[rows], return_index=True)[1]]] = True
        self.held[places[taken]] = False
        self._count -= int(taken.sum())
        return taken

    def _place(self, key: str) -> int | None:
        after = self.keys.searchsorted(encoded := key.encode(), sorter=self._order)
        if after < len(self.keys) and self.keys[place := self._order[after]] == encoded:
            return int(place)
        return None

    def __contains__(self, key: object) -> bool:
        place = self._place(key) if isinstance(key, str) else None
        return place is not None and bool(self.held[place])

    def __iter__(self) -> Iterator[str]:
        return (key.decode() for key in self.keys[self.held])

    def __len__(self) -> int:
        return self._count

    def add(self, key: str) -> None:
        raise NotImplementedError("keys are only taken out")

    def discard(self, key: str) -> None:
        if (place := self._place(key)) is not None and self.held[place]:
            self.held[place] = False
            self._count -= 1
