"""Where the metric's weights and parser are, and which versions. Free of torch."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

from raycap.errors import InputError

PARSER = "en_core_web_sm"
TREE_LSTM_VARIABLE = "RAYCAP_TREE_LSTM"


def require_parser() -> None:
    if not (find_spec("spacy") and find_spec(PARSER)):
        raise InputError(
            "tree_lstm needs spaCy's English parser: in raycap's folder, run "
            f"`pip install '.[tree-lstm]' && python -m spacy download {PARSER}`"
        )


def tree_lstm_weights() -> Path:
    path = Path(os.environ.get(TREE_LSTM_VARIABLE) or Path(__file__).with_name("weights"))
    path = path / "tree_lstm.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such file (see {TREE_LSTM_VARIABLE})")
    return path


def tree_lstm_signature() -> str:
    require_parser()
    return f"weights {hashlib.sha256(tree_lstm_weights().read_bytes()).hexdigest()[:16]}"
