"""Find out what an image captioner really looks at."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `import raycap` and `raycap --help` are instant.
_HOMES = {
    "run": "raycap.pipelines.study",
    "dry_run": "raycap.pipelines.study",
    "demo": "raycap.pipelines.demo",
    "score": "raycap.pipelines.scoring",
    "evaluate": "raycap.pipelines.evaluation",
    "write_report": "raycap.pipelines.finishing",
    "count_priors": "raycap.pipelines.priors",
    "companions": "raycap.pipelines.priors",
    "train_tree_lstm": "raycap.pipelines.tree_lstm",
    "train_captioner": "raycap.pipelines.training",
    "train_region": "raycap.pipelines.training",
    "annotate": "raycap.pipelines.annotating",
    "explain": "raycap.pipelines.explaining",
    "ground": "raycap.pipelines.grounding",
    "locate": "raycap.pipelines.grounding",
    "story": "raycap.pipelines.stories",
    "typical_words": "raycap.pipelines.priors",
    "serve": "raycap.web.server",
    "fetch": "raycap.pipelines.fetching",
    "submit": "raycap.pipelines.submission",
    "compare": "raycap.pipelines.comparing",
    "nightly": "raycap.pipelines.nightly",
    "RunSpec": "raycap.spec",
    "RaycapError": "raycap.errors",
    "InputError": "raycap.errors",
    "TooManyFailures": "raycap.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raycap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
