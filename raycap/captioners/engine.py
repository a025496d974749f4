"""What a job needs of a captioner. Free of torch."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

from raycap.captioners.interface import Captioner, Preprocessor
from raycap.errors import InputError, RaycapError
from raycap.seeding import digest
from raycap.settings import CaptionSettings

# These say which model is meant, and `revision` stands for them.
NAMING = ("model", "model_version", "served_model", "concurrency")
# Only some models have these, and they are no part of the others' identity.
OPTIONAL = ("max_pixels", "request")
# Work is sized in units of one 512 px tile of 8-bit pixels.
TILE_BYTES = 512 * 512 * 3
# A GPU needs more work at once than one packet holds.
GPU_PACKETS_PER_CALL = 4
LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "pillow", "pillow-heif", "numpy")


class PathRejected(RaycapError):
    """raycap's way of running a model does not give what plain `generate` gives."""


@dataclass(frozen=True)
class Engine(ABC):
    """A pinned model with its settings: small enough to send to every actor."""

    settings: CaptionSettings
    revision: str
    """Changes whenever the model does."""

    is_remote: ClassVar[bool] = False
    is_opaque: ClassVar[bool] = False
    """Whether the model can change while its revision stays the same."""

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the caption of given pixels."""
        settings = {
            name: value
            for name, value in asdict(self.settings).items()
            if name not in NAMING and (value or name not in OPTIONAL)
        }
        return {"revision": self.revision, **settings}

    @property
    def is_versioned(self) -> bool:
        """Whether another run of this identity is sure to have had the same model."""
        return True

    @property
    def takes_questions(self) -> bool:
        return False

    @property
    def takes_prompts(self) -> bool:
        return self.takes_questions

    @property
    def path(self) -> str | None:
        """Which of raycap's ways of running a checkpoint it takes."""
        return None

    def plain(self) -> "Engine":
        """The same model by way of plain `generate`, for when its own path is rejected."""
        return self

    def view_tiles(self, pixels: int, is_small_change: bool = False) -> float:
        """What one more view of an image with so many pixels adds to a packet."""
        return 1

    @property
    def tiles_per_packet(self) -> float:
        """About 36 MB, and half a minute's work of SmolVLM on two cores."""
        return 48

    def memory(self) -> int:
        """The bytes that its weights take on a CPU, where they are known and many."""
        return 0

    def download(self) -> None:  # noqa: B027
        """Fetches what actors on this machine will need."""

    @abstractmethod
    def preprocessor(self) -> Preprocessor: ...

    @abstractmethod
    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner: ...


@cache
def captioning_code() -> str:
    """A digest of the code and the libraries that turn an image's file into its caption."""
    package = Path(__file__).parent.parent
    files = [
        file for part in ("captioners", "nn") for file in sorted((package / part).rglob("*.py"))
    ]
    files.append(package / "datasets/images.py")
    found = (next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES)
    return digest([file.read_text("utf-8") for file in files], [d and d.version for d in found])


def has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def own_device(asked: str) -> str:
    """For a model in this very process."""
    if asked == "gpu" and not has_cuda():
        raise InputError("--device gpu: torch finds no GPU on this machine")
    return "cuda" if asked != "cpu" and has_cuda() else "cpu"
