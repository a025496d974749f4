"""The `tree_lstm` metric: a trained Tree-LSTM's relatedness of two captions, from 1 to 5."""

import json
from collections.abc import Sequence

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from raycap.metrics.tree_lstm.locations import tree_lstm_weights
from raycap.metrics.tree_lstm.model import TreeLSTM
from raycap.metrics.tree_lstm.parsing import TreeMaker
from raycap.perception.sentence_encoder import VectorCache

BATCH = 1024


class Relatedness:
    def __init__(self) -> None:
        with safe_open(tree_lstm_weights(), "pt") as file:
            settings = json.loads(file.metadata()["settings"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        self._trees = TreeMaker(settings["encoder"])
        self._model = TreeLSTM(self._trees.encoder.width, settings["memory"], settings["hidden"])
        self._model.load_state_dict(weights)
        self._model.eval().requires_grad_(False)
        self._states = VectorCache(self._encode)

    def scores(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        return self._model.relatedness(*self._states([*first, *second]).chunk(2)).numpy()

    def _encode(self, sentences: Sequence[str]) -> Tensor:
        batches = (sentences[start : start + BATCH] for start in range(0, len(sentences), BATCH))
        return torch.cat([self._model.encode(self._trees(batch)) for batch in batches])
