"""Encodes each distinct tile once."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from raycap.captioners.interface import View
from raycap.nn.cores import Cores
from raycap.nn.devices import to_device

# Enough for an image whose variants arrive in several calls.
REMEMBERED_TILES = 256
TILES_AT_ONCE = {"cpu": 1, "cuda": 32}


class TileFeatures:
    def __init__(
        self, tower: Callable[[Tensor], Tensor], cores: Cores, device: torch.device
    ) -> None:
        self._tower, self._cores, self._batch = tower, cores, TILES_AT_ONCE[device.type]
        self._device = device
        # By digest, from the least recently used: a batch's features, and the tile's place in it.
        self._tiles: dict[bytes, tuple[Future[Tensor], int]] = {}

    def new(self, views: Iterable[View]) -> dict[bytes, np.ndarray]:
        """Those of their tiles that were not started, by digest."""
        parts = (part for view in views for part in view.parts.values())
        return {part.digest: part.array for part in parts if part.digest not in self._tiles}

    def start(self, views: Iterable[View]) -> None:
        """Begins to encode their new tiles."""
        new = list(tiles := self.new(views))
        for first in range(0, len(new), self._batch):
            batch = new[first : first + self._batch]
            encoded = self._cores.submit(self._encode, [tiles[digest] for digest in batch])
            self._tiles |= {digest: (encoded, place) for place, digest in enumerate(batch)}

    def of(self, view: View) -> Tensor:
        """[image tokens, width], of a view that was started. Waits for it."""
        found = (self._tiles[part.digest] for part in view.parts.values())
        return torch.cat([batch.result()[place] for batch, place in found])

    def tidy(self, wanted: Iterable[View]) -> None:
        """Between calls: forgets what failed, and the oldest tiles that are not in `wanted`."""
        for digest in (part.digest for view in wanted for part in view.parts.values()):
            if digest in self._tiles:
                self._tiles[digest] = self._tiles.pop(digest)
        latest = list(self._tiles.items())[-REMEMBERED_TILES:]
        self._tiles = {d: t for d, t in latest if not t[0].cancelled() and not t[0].exception()}

    def _encode(self, tiles: Sequence[np.ndarray]) -> Tensor:
        return self._tower(to_device(np.stack(tiles), self._device))
