"""Encodes each distinct tile once."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from raycap.models.interface import View

# Enough for an image whose variants arrive in several calls.
REMEMBERED_TILES = 256
GPU_BATCH = 32


class TileFeatures:
    def __init__(self, tower: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._tower = tower
        self._on_cpu = device.type == "cpu"
        self._remembered: OrderedDict[bytes, Tensor] = OrderedDict()
        # A core to a tile beats all cores on each tile: no thread ever waits for another.
        self._cores = torch.get_num_threads()
        self._workers = ThreadPoolExecutor(self._cores, initializer=_use_one_thread)

    def of(self, views: Iterable[View]) -> dict[bytes, Tensor]:
        """The features of every tile in `views`, by digest."""
        tiles = {part.digest: part.array for view in views for part in view.values()}
        new = [digest for digest in tiles if digest not in self._remembered]
        self._remembered.update(zip(new, self._encode([tiles[d] for d in new]), strict=True))
        features = {digest: self._remembered[digest] for digest in tiles}
        for digest in tiles:
            self._remembered.move_to_end(digest)
        while len(self._remembered) > REMEMBERED_TILES:
            self._remembered.popitem(last=False)
        return features

    def _encode(self, tiles: Sequence[np.ndarray]) -> list[Tensor]:
        size = 1 if self._on_cpu else GPU_BATCH
        batches = [tiles[start : start + size] for start in range(0, len(tiles), size)]
        spread = len(batches) - len(batches) % self._cores if self._on_cpu else 0
        encoded = list(self._workers.map(self._encode_batch, batches[:spread]))
        torch.set_num_threads(self._cores)  # the workers also lowered the process-wide default
        encoded += map(self._encode_batch, batches[spread:])
        return [features for batch in encoded for features in batch]

    def _encode_batch(self, tiles: Sequence[np.ndarray]) -> Tensor:
        return self._tower(torch.from_numpy(np.stack(tiles)))


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next
    torch.set_num_threads(1)
