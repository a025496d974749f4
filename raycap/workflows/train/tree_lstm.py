"""`raycap train tree-lstm`."""

from typing import Any

from raycap import storage
from raycap.errors import InputError
from raycap.metrics.tree_lstm.locations import require_parser
from raycap.options import takes
from raycap.workflows.train.options import TreeLstmSpec
from raycap.workflows.train.sick import read_sick


@takes(TreeLstmSpec)
def train_tree_lstm(spec: TreeLstmSpec) -> dict[str, Any]:
    """Writes `out/tree_lstm.safetensors`. Returns its location, and Pearson's r by split."""
    require_parser()
    weights = storage.join(spec.out, "tree_lstm.safetensors")
    if storage.read_if_present(weights) is not None:
        raise InputError(f"{weights} exists already; choose a new --out")
    splits = read_sick(spec.sick)
    from raycap.workflows.train.tree_lstm_loop import Settings, train

    content, scores = train(splits, Settings(seed=spec.seed, epochs=spec.epochs or Settings.epochs))
    storage.write(weights, content)
    return {"weights": weights, "pearson": scores}
