"""How an image is captioned. Apart from the run's spec, so that the engine needs no more."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
CONFIDENT = 0.7
"""The least score of a detection that is shown or stored, by default."""
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP = "google/siglip-base-patch16-224"
MAX_PROMPT = 4000
DEFAULT_PROMPT = "What is in this image? Answer in one short sentence."

Precision = Literal["exact", "fast"]


class OwnModel(str):
    """A function, class or object that was given as `model=`. As text, it is its name."""

    captioner: Any

    def __new__(cls, captioner: Any) -> "OwnModel":
        name = getattr(captioner, "__name__", type(captioner).__name__)
        own = super().__new__(cls, f"python:{name.strip('<>')}")
        own.captioner = captioner
        return own

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # its engine alone takes it to the actors


@dataclass(frozen=True)
class CaptionSettings:
    """With the weights, all that decides the caption of given pixels."""

    model: str = DEFAULT_MODEL
    prompt: str | None = None
    """None: DEFAULT_PROMPT for a chat model, and for others their family's own."""
    max_tokens: int = 40
    beams: int = 1
    tiles: bool = False
    precision: Precision = "exact"
    model_version: str | None = None
    """Declared by the user, for a model whose weights raycap cannot see."""
    served_model: str | None = None
    concurrency: int = 8
    max_pixels: int | None = None
    """For a model that takes any resolution."""
    request: Mapping[str, Any] | None = None
    """Further fields of an endpoint's requests."""
