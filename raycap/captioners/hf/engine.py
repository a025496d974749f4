"""The engine for a transformers checkpoint, with or without a PEFT adapter."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from PIL import Image

from raycap.captioners.checkpoint import Checkpoint
from raycap.captioners.engine import TILE_BYTES, PathRejected, captioning_code, has_cuda
from raycap.captioners.hf import memory
from raycap.captioners.interface import Captioner, Preprocessor
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.smolvlm.support import has_tuned_path
from raycap.captioners.smolvlm.tiler import Tiler
from raycap.errors import InputError, first_line, missing_extra
from raycap.nn.files import ModelFiles
from raycap.seeding import digest
from raycap.settings import CaptionSettings
from raycap.storage.cache import recall, remember, remembered

if TYPE_CHECKING:
    import torch

    from raycap.captioners.decoding.search import Stop
    from raycap.captioners.decoding.stepwise import Local
    from raycap.captioners.prompting import Prompter

# Of a photo with the tuned path's tiling, and the share of them that hiding its text changes.
TYPICAL_TILES, SMALL_CHANGE = 13, 1 / 3


@dataclass(frozen=True)
class PretrainedEngine(LocalEngine):
    checkpoint: Checkpoint
    adapter: ModelFiles | None = None
    is_plain: bool = False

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
        if settings.max_pixels and not checkpoint.default_max_pixels:
            raise InputError(f"--max-pixels: model {settings.model} sets its own resolution")
        settings = replace(
            settings,
            prompt=checkpoint.default_prompt if settings.prompt is None else settings.prompt,
            max_pixels=settings.max_pixels or checkpoint.default_max_pixels,
        )
        return cls(settings, revision, files, checkpoint, adapter)

    @property
    def takes_questions(self) -> bool:
        return self.checkpoint.is_chat

    @property
    def takes_prompts(self) -> bool:
        return self.checkpoint.takes_prompt

    @property
    def is_tuned(self) -> bool:
        return not self.is_plain and has_tuned_path(self.checkpoint)

    @property
    def path(self) -> str:
        if self.is_plain:
            return "generate"
        return "tuned" if self.is_tuned else "stepwise"

    def plain(self) -> PretrainedEngine:
        return replace(self, is_plain=True)

    def view_tiles(self, pixels: int, is_small_change: bool = False) -> float:
        if self.is_tuned:
            side = self.checkpoint.image_config["max_image_size"]["longest_edge"]
            tiles = TYPICAL_TILES * (SMALL_CHANGE if is_small_change else 1)
            return max(1, 3 * side**2 / TILE_BYTES) * (tiles if self.settings.tiles else 1)
        share = min(1, pixels / self.settings.max_pixels) if self.settings.max_pixels else 1
        return max(1, share * self._largest_view_bytes / TILE_BYTES)

    @cached_property
    def _largest_view_bytes(self) -> int:
        def measure() -> int:
            view, _ = self.preprocessor().prepare(np.zeros((3000, 4000, 3), np.uint8))
            return sum(part.array.nbytes for part in view.parts.values())

        return remembered("views", digest(self.identity, captioning_code()), measure)

    def memory(self) -> int:
        weights = memory.count_weights(self.checkpoint)
        is_halved = self.settings.precision == "fast" and 4 * weights > memory.machine_memory()
        return weights * (2 if is_halved else 4)

    def download(self) -> None:
        if self.memory() > memory.machine_memory():
            self._refuse_if_too_large("cuda" if has_cuda() else "cpu")
        super().download()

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
        """Raises PathRejected unless this path has matched plain `generate` on such a device."""
        from raycap.captioners.decoding.search import Stop
        from raycap.captioners.hf import proof
        from raycap.captioners.hf.generic import ProcessorInputs
        from raycap.captioners.hf.plain import Plain
        from raycap.nn.devices import use_threads
        from raycap.nn.timing import processor

        use_threads(threads)
        key = digest(self.identity, processor(device), captioning_code())
        if (fault := recall("proofs", key)) and not self.is_plain:
            raise self._rejection(fault)
        prompter, model = self._prompter(), self._load(device)
        stop = Stop(_end_tokens(model), self.settings.max_tokens)
        plain = Plain(model, prompter, stop, self.settings.beams)
        if self.is_plain:
            return plain
        if fault is not None:
            return self._sped_up(model, prompter, stop)
        prompts: list[str | None] = [None]
        if self.takes_questions and not self.is_tuned:  # so that rows of two lengths are padded
            prompts.append(f"{self.settings.prompt} Say what is in the photo.")
        try:  # first, since speeding the model up changes it
            expected = proof.probe(plain, ProcessorInputs(prompter), prompts)
        except Exception as error:
            raise InputError(
                f"model {self.settings.model}: transformers cannot caption with it and the prompt "
                f"{self.settings.prompt!r:.80} ({first_line(error):.200})"
            ) from error
        precision = self.settings.precision
        try:
            ours = self._sped_up(model, prompter, stop)
            known = expected[0] if precision == "fast" else None
            found = proof.probe(self._decoder(ours), self.preprocessor(), prompts, known)
            fault = proof.difference(found, expected, precision)
        except Exception as error:  # whatever an untested family or release does
            fault = f"{type(error).__name__}: {first_line(error):.200}"
        if "out of memory" not in fault:  # which may be another process's doing
            remember("proofs", key, fault)
        if fault:
            raise self._rejection(fault)
        return ours

    def _rejection(self, fault: str) -> PathRejected:
        return PathRejected(
            f"raycap's {self.path} path does not match transformers for this model ({fault}), "
            "so the slower plain `generate` is used"
        )

    def _sped_up(self, model: Any, prompter: Prompter, stop: Stop) -> Local:
        from raycap.captioners.hf.generic import Generic
        from raycap.captioners.smolvlm.model import SmolVLM

        if self.is_tuned:
            return SmolVLM(model, prompter, self.preprocessor(), stop)
        return Generic(model, prompter, stop)

    def _decoder(self, model: Local) -> Captioner:
        has_drafts = self.is_tuned and self.settings.beams == 1
        return cast(Captioner, model) if has_drafts or self.is_plain else super()._decoder(model)

    def _gpus(self) -> int:
        """The tuned path keeps to one. Other models are spread over all that the actor has."""
        import torch

        return 1 if self.is_tuned else torch.cuda.device_count()

    def _refuse_if_too_large(self, device: str) -> None:
        weights, settings = memory.count_weights(self.checkpoint), self.settings
        width = memory.BYTES_PER_WEIGHT[settings.precision]
        if device == "cpu" or self._gpus() == 1:  # for one GPU it is loaded here, and then moved
            room = memory.machine_memory()
            memory.refuse_if_too_large(settings.model, weights, width, room, "this machine")
        if device == "cuda":
            width = 2 if self._gpus() == 1 and self.checkpoint.is_bf16 else width
            room = memory.free_gpu_memory(self._gpus())
            memory.refuse_if_too_large(settings.model, weights, width, room, "the GPU")

    def _dtypes(self, device: str) -> tuple[torch.dtype, torch.dtype | None]:
        """What the model computes in, and what its linear layers are held in for tensor cores."""
        import torch

        from raycap.nn.products import Product, best_product, fast_dtype

        is_fast = self.settings.precision == "fast"
        is_spread = device == "cuda" and self._gpus() > 1
        if is_fast and (is_spread or self.memory() < 4 * memory.count_weights(self.checkpoint)):
            return torch.bfloat16, None  # to fit
        if device == "cpu" or is_spread:
            return fast_dtype(device) if is_fast else torch.float32, None
        narrow = torch.float16 if is_fast else torch.bfloat16
        is_faster = best_product(device, torch.float32, narrow) is not Product
        fits = 4 * memory.count_weights(self.checkpoint) < memory.free_gpu_memory(1) / 2
        return torch.float32, narrow if is_faster or not fits else None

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

    def _load(self, device: str) -> Any:
        from transformers import AutoModelForImageTextToText

        from raycap.nn.linear import narrow_weights
        from raycap.nn.loading import from_pretrained

        self._refuse_if_too_large(device)
        spread = device == "cuda" and self._gpus() > 1
        if spread and not find_spec("accelerate"):
            raise missing_extra("a model on several GPUs", "peft")
        dtype, narrow = self._dtypes(device)
        options = {"dtype": dtype, "device_map": "auto" if spread else None}
        model = from_pretrained(
            AutoModelForImageTextToText, self.files, "not a captioner", **options
        )
        if self.adapter:
            model = _merged(model, self.adapter)
        if narrow:
            narrow_weights(model, narrow)
        if self.files.entries:
            # Weights are mapped from their file, so overwriting it would change them mid-run.
            for weight in model.parameters():
                weight.data = weight.data.clone()
            self.files.refuse_if_changed()
        return model.eval() if spread else model.eval().to(device)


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
    # BLIP-2 and InstructBLIP hand the writing to their language model.
    is_delegated = model.config.model_type in ("blip-2", "instructblip")
    ends = (model.language_model if is_delegated else model).generation_config.eos_token_id
    return frozenset([ends] if isinstance(ends, int) else ends or [])
