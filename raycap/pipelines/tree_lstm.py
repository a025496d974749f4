"""`raycap train tree-lstm`."""

from __future__ import annotations

import os
from typing import Any

from raycap import storage
from raycap.datasets.sick import read_sick
from raycap.errors import InputError
from raycap.models.locations import require_parser
from raycap.storage.outputs import output_folder


def train_tree_lstm(
    sick: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    epochs: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes `out/tree_lstm.safetensors`. Returns its location, and Pearson's r by split."""
    require_parser()
    weights = storage.join(output_folder(out), "tree_lstm.safetensors")
    if storage.read_if_present(weights) is not None:
        raise InputError(f"{weights} exists already; choose a new --out")
    splits = read_sick(storage.absolute(sick))
    from raycap.models.tree_lstm_training import Settings, train

    content, scores = train(splits, Settings(seed=seed, epochs=epochs or Settings.epochs))
    storage.write(weights, content)
    return {"weights": weights, "pearson": scores}
