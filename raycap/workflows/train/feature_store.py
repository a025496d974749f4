"""A worker's share of the stored features, mapped from its own disk."""

import tempfile
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from raycap.captioners.small.design import REGION, Design
from raycap.captioners.small.network import POSITION_NUMBERS
from raycap.runs.folder import RunFolder


class FeatureStore:
    def __init__(self, location: str, keys: Iterable[str], design: Design, device: str) -> None:
        self._place = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        self._device, count = device, len(self._place)
        with tempfile.TemporaryFile() as file:
            shape = count, design.feature_tokens, design.feature_width
            self._features = np.memmap(file, np.float16, "w+", shape=shape)
        self._conditions = None
        if design.model_type == REGION:
            self._conditions = np.zeros((count, shape[2] + POSITION_NUMBERS), np.float16)
        for _, shard in RunFolder(location).shards(columns=["key", "features", "conditions"]):
            for key, features, conditions in zip(*shard.columns, strict=True):
                if (place := self._place.get(key.as_py())) is not None:
                    self._features[place].data.cast("B")[:] = features.as_py()
                    if self._conditions is not None:
                        self._conditions[place] = np.frombuffer(conditions.as_py(), np.float16)

    def __call__(self, keys: Sequence[str]) -> tuple[Tensor, Tensor | None]:
        places = [self._place[key] for key in keys]

        def taken(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array[places]).to(self._device).float()

        return taken(self._features), None if self._conditions is None else taken(self._conditions)
