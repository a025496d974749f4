"""The engine for a transformers checkpoint, with or without a PEFT adapter."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from PIL import Image

from raycap.captioners.checkpoint import Checkpoint
from raycap.captioners.interface import Captioner, Preprocessor
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.smolvlm.support import has_tuned_path
from raycap.captioners.smolvlm.tiler import Tiler
from raycap.errors import InputError, first_line, missing_extra
from raycap.nn.files import ModelFiles
from raycap.seeding import digest
from raycap.settings import DEFAULT_PROMPT, CaptionSettings

if TYPE_CHECKING:
    from raycap.captioners.decoding.stepwise import Local
    from raycap.captioners.prompting import Prompter


@dataclass(frozen=True)
class PretrainedEngine(LocalEngine):
    checkpoint: Checkpoint
    adapter: ModelFiles | None = None

    @classmethod
    def resolve(cls, settings: CaptionSettings, files: ModelFiles, fresh: bool) -> PretrainedEngine:
        adapter, revision = None, files.revision
        if not files.read("config.json") and (adapted := files.read("adapter_config.json")):
            if not find_spec("peft"):
                raise missing_extra(f"model {settings.model}, an adapter,", "peft")
            if not (base := adapted.get("base_model_name_or_path")):
                raise InputError(f"model {settings.model}: the adapter names no base model")
            base += f"@{adapted['revision']}" if adapted.get("revision") else ""
            adapter, files = files, ModelFiles.resolve(base, fresh=fresh)
            revision = digest(files.revision, adapter.revision)
        checkpoint = Checkpoint.of(files)
        if settings.tiles and not checkpoint.can_tile:
            raise InputError(f"--tiles: model {settings.model} has no tiling to turn on")
        if settings.prompt and not checkpoint.takes_prompt:
            raise InputError(f"--prompt: model {settings.model} takes no prompt")
        if settings.prompt is None:
            prompt = DEFAULT_PROMPT if checkpoint.is_chat and checkpoint.takes_prompt else ""
            settings = replace(settings, prompt=prompt)
        return cls(settings, revision, files, checkpoint, adapter)

    @property
    def takes_questions(self) -> bool:
        return self.checkpoint.is_chat and self.checkpoint.takes_prompt

    @property
    def is_tuned(self) -> bool:
        return has_tuned_path(self.checkpoint)

    @property
    def views_at_once(self) -> int:
        if not self.is_tuned:
            return super().views_at_once
        return max(1, (12 if self.settings.tiles else 64) // self.settings.beams)

    def preprocessor(self) -> Preprocessor:
        if self.is_tuned:
            config = self.checkpoint.image_config
            return Tiler(
                longest_edge=config["size"]["longest_edge"],
                tile_size=config["max_image_size"]["longest_edge"],
                resample=config.get("resample", 1),
                split=self.settings.tiles,
            )
        from raycap.captioners.hf.generic import ProcessorInputs

        return ProcessorInputs(self._prompter())

    def local(self, device: str = "cpu", threads: int | None = None) -> Local:
        import torch

        from raycap.captioners.decoding.search import Stop
        from raycap.captioners.hf.generic import Generic
        from raycap.captioners.smolvlm.model import SmolVLM
        from raycap.nn.devices import use_threads

        use_threads(threads)
        # The tuned path keeps to one device. Other models are spread over the actor's GPUs.
        spread = device == "cuda" and torch.cuda.device_count() > 1 and not self.is_tuned
        model = self._load(spread) if spread else self._load(spread).to(device)
        stop = Stop(_end_tokens(model), self.settings.max_tokens)
        if self.is_tuned:
            return SmolVLM(model, self._prompter(), self.preprocessor(), stop)
        return Generic(model, self._prompter(), stop)

    def _decoder(self, model: Local) -> Captioner:
        has_drafts = self.is_tuned and self.settings.beams == 1
        return cast(Captioner, model) if has_drafts else super()._decoder(model)

    def _prompter(self) -> Prompter:
        from raycap.captioners.prompting import Prompter

        try:
            prompter = Prompter(self.checkpoint, self.settings)
            prompter.inputs([Image.new("RGB", (64, 64))])  # or each image would fail by itself
            return prompter
        except (OSError, ValueError, ImportError, AttributeError) as error:
            cause = first_line(error)
            raise InputError(
                f"model {self.settings.model}: its processor or --prompt is unusable ({cause})"
            ) from error

    def _load(self, spread: bool) -> Any:
        import torch
        from transformers import AutoModelForImageTextToText

        from raycap.nn.loading import from_pretrained

        if spread and not find_spec("accelerate"):
            raise missing_extra("a model on several GPUs", "peft")
        dtype = torch.float32 if self.settings.precision == "exact" else torch.bfloat16
        options = {"dtype": dtype, "device_map": "auto" if spread else None}
        model = from_pretrained(
            AutoModelForImageTextToText, self.files, "not a captioner", **options
        )
        if self.adapter:
            model = _merged(model, self.adapter)
        if self.files.entries:
            # Weights are mapped from their file, so overwriting it would change them mid-run.
            for weight in model.parameters():
                weight.data = weight.data.clone()
            self.files.refuse_if_changed()
        return model.eval()


def _merged(model: Any, adapter: ModelFiles) -> Any:
    from peft import PeftModel

    folder = adapter.folder(weights=True)
    try:
        # PEFT only warns when an adapter's weights fit nothing, and then changes nothing.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            return PeftModel.from_pretrained(model, folder).merge_and_unload()
    except (ValueError, RuntimeError, AttributeError, OSError, UserWarning) as error:
        cause = f"{first_line(error):.200}"
        raise InputError(f"model {adapter.name}: the adapter cannot be merged ({cause})") from error


def _end_tokens(model: Any) -> frozenset[int]:
    if model.config.model_type == "blip":  # its `generate` ends on the separator, whatever is set
        return frozenset([model.config.text_config.sep_token_id])
    ends = model.generation_config.eos_token_id
    return frozenset([ends] if isinstance(ends, int) else ends or [])
