"""Loads a checkpoint's processor for still images alone.

transformers' video processors need torchvision, and a processor insists on having one.
"""

from types import SimpleNamespace
from typing import Any

import transformers

from raycap.captioners.checkpoint import Checkpoint
from raycap.errors import InputError
from raycap.nn.loading import from_pretrained

FAILURE = "its processor is unusable"


class _StillImages:
    def check_argument_for_proper_class(self, name: str, argument: Any) -> Any:
        if name == "video_processor":
            return None
        return super().check_argument_for_proper_class(name, argument)  # type: ignore[misc]

    def __repr__(self) -> str:
        return type(self).__name__  # its own, which loading calls, writes every part as JSON


def load_processor(checkpoint: Checkpoint) -> Any:
    """With Pillow, since transformers otherwise picks torchvision, whose pixels differ."""
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    name = checkpoint.processor_class or PROCESSOR_MAPPING_NAMES.get(
        checkpoint.config["model_type"]
    )
    own = getattr(transformers, name or "", None)
    parts = own.get_attributes() if hasattr(own, "get_attributes") else []  # type: ignore[union-attr]
    folder = checkpoint.files.folder(weights=False)
    for part in parts:
        # transformers would take the main tokenizer in its place, and give other captions.
        if part == "qformer_tokenizer" and not (folder / part).is_dir():
            raise InputError(f"model {checkpoint.files.name}: it lacks the folder {part}/")
    kind: type = transformers.AutoProcessor
    given: dict[str, Any] = {}
    if own and "video_processor" in parts:
        kind = type(own.__name__, (_StillImages, own), {})
        given["video_processor"] = SimpleNamespace(num_frames=None, fps=None, model_input_names=[])
    return from_pretrained(kind, checkpoint.files, FAILURE, backend="pil", **given)
