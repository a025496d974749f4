"""Picks the preprocessor and the captioner for a model. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from PIL import Image

from raycap.errors import InputError, first_line
from raycap.models.batching import Batched
from raycap.models.checkpoint import Checkpoint
from raycap.models.interface import Captioner, Preprocessor
from raycap.settings import DEFAULT_PROMPT, CaptionSettings

# Views in one call of a captioner. Running out of memory lowers it.
BATCH = {"cpu": 64, "cuda": 256}
TILED_BATCH = {"cpu": 12, "cuda": 64}
GENERATE_BATCH = {"cpu": 8, "cuda": 64}


@dataclass(frozen=True)
class Engine:
    """A pinned model with its settings: small enough to send to every actor."""

    checkpoint: Checkpoint
    settings: CaptionSettings

    @classmethod
    def resolve(cls, settings: CaptionSettings) -> Engine:
        checkpoint = Checkpoint.resolve(settings.model)
        if settings.tiles and not checkpoint.can_tile:
            raise InputError(f"--tiles: model {settings.model} has no tiling to turn on")
        if settings.prompt and not checkpoint.takes_prompt:
            raise InputError(f"--prompt: model {settings.model} takes no prompt")
        if settings.prompt is None:
            prompt = DEFAULT_PROMPT if checkpoint.is_chat and checkpoint.takes_prompt else ""
            settings = replace(settings, prompt=prompt)
        return cls(checkpoint, settings)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the caption of given pixels."""
        settings = {name: value for name, value in asdict(self.settings).items() if name != "model"}
        return {"revision": self.checkpoint.revision, **settings}

    @property
    def is_tuned(self) -> bool:
        return self.checkpoint.has_tuned_path and self.settings.beams == 1

    @property
    def tiles_per_image(self) -> int:
        """A typical figure, for sizing blocks of work."""
        return 13 if self.settings.tiles else 1

    @property
    def tiles_per_packet(self) -> int:
        """About 36 MB of SmolVLM's tiles, and half a minute's work for two cores."""
        return 48

    def download(self) -> None:
        self.checkpoint.folder(weights=True)

    def preprocessor(self) -> Preprocessor:
        if self.is_tuned:
            from raycap.models.tiler import Tiler

            config = self.checkpoint.image_config
            return Tiler(
                longest_edge=config["size"]["longest_edge"],
                tile_size=config["max_image_size"]["longest_edge"],
                resample=config.get("resample", 1),
                split=self.settings.tiles,
            )
        from raycap.models.generic import ProcessorInputs

        return ProcessorInputs(self._prompter())

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        import torch

        if threads:
            torch.set_num_threads(threads)
        # TF32 keeps 10 bits of mantissa, which is enough to flip captions.
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        return self.wrap(self._load_model().to(device))

    def wrap(self, model: Any) -> Captioner:
        """The captioner for weights that are loaded already."""
        import torch

        from raycap.models.decoding import Stop
        from raycap.models.generic import Generic
        from raycap.models.smolvlm import SmolVLM

        prompter, kind = self._prompter(), model.device.type
        stop = Stop(_end_tokens(model), self.settings.max_tokens)
        inner: Captioner
        if self.is_tuned:
            inner = SmolVLM(model, prompter, stop)
        else:
            inner = Generic(model, prompter, stop, self.settings.beams, GENERATE_BATCH[kind])
        batch = (TILED_BATCH if self.settings.tiles else BATCH)[kind]
        return Batched(inner, batch, out_of_memory=torch.OutOfMemoryError)

    def _prompter(self) -> Any:
        from raycap.models.prompting import Prompter

        try:
            prompter = Prompter(self.checkpoint, self.settings)
            prompter.inputs(Image.new("RGB", (64, 64)))  # or each image would fail by itself
            return prompter
        except (OSError, ValueError, ImportError, AttributeError) as error:
            cause = first_line(error)
            raise InputError(
                f"model {self.settings.model}: its processor or --prompt is unusable ({cause})"
            ) from error

    def _load_model(self) -> Any:
        import torch
        from transformers import AutoModelForImageTextToText

        dtype = torch.float32 if self.settings.precision == "exact" else torch.bfloat16
        folder = self.checkpoint.folder(weights=True)
        try:
            model, loading = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=dtype, output_loading_info=True
            )
        except Exception as error:  # safetensors has an error class of its own
            cause = first_line(error)
            raise InputError(f"model {self.settings.model}: not a captioner ({cause})") from error
        # transformers fills missing weights with random numbers. A ViT's pooler is never used.
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise InputError(f"model {self.settings.model}: its weights lack {missing[0]}")
        return model.eval()


def _end_tokens(model: Any) -> frozenset[int]:
    if model.config.model_type == "blip":  # its `generate` ends on the separator, whatever is set
        return frozenset([model.config.text_config.sep_token_id])
    ends = model.generation_config.eos_token_id
    return frozenset([ends] if isinstance(ends, int) else ends or [])


def has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
