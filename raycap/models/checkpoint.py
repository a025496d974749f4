"""Finds a model and pins its exact version, without importing torch or loading weights."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raycap.errors import InputError, first_line

SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS_FILES = ["*.safetensors"]
LEGACY_WEIGHTS_FILES = ["pytorch_model*.bin"]
WRITES_TEXT = re.compile("ConditionalGeneration|CausalLM|EncoderDecoder|TextToText|Vision2Seq")
# Entries of generation_config.json that leave greedy decoding plain.
PLAIN_GENERATION = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("do_sample", "temperature", "top_k", "top_p", "output_attentions", "output_hidden_states"),
    *("_from_model_config", "transformers_version"),
}


def fetch(model: str, *, weights: bool) -> Path:
    """The folder of a hub model, downloaded as far as needed. Other exports of it are left."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = model.partition("@")

    def download(patterns: list[str]) -> Path:
        with disable_progress_bars():
            found = snapshot_download(
                name, revision=revision or None, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
        return Path(found)

    try:
        folder = download(SETTINGS_FILES + (WEIGHTS_FILES if weights else []))
        if weights and not any(folder.glob("*.safetensors")):
            download(LEGACY_WEIGHTS_FILES)
    except Exception as error:  # the hub client raises HTTP, OS and validation errors alike
        raise InputError(
            f"model {model}: not a folder, and the hub did not serve it ({first_line(error)})"
        ) from error
    return folder


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    """A hub commit, or for a local folder a digest of its files."""
    is_local: bool
    is_chat: bool
    config: dict[str, Any]
    image_config: dict[str, Any]
    generation_config: dict[str, Any]

    @classmethod
    def resolve(cls, model: str) -> Checkpoint:
        """`model` is a folder, a hub id, or a hub id with `@revision`."""
        folder = Path(model).expanduser()
        is_local = folder.is_dir()
        if is_local:
            name, revision = str(folder.resolve()), _digest_of_files(folder)
        else:
            folder = fetch(model, weights=False)
            name, revision = model.partition("@")[0], folder.name

        def read(file_name: str) -> dict[str, Any]:
            path = folder / file_name
            try:
                return json.loads(path.read_bytes()) if path.exists() else {}
            except ValueError as error:
                raise InputError(f"model {model}: {file_name} is not JSON ({error})") from error

        config, processor_config = read("config.json"), read("processor_config.json")
        image_config = processor_config.get("image_processor") or read("preprocessor_config.json")
        is_chat = "chat_template" in processor_config or any(folder.glob("chat_template.*"))
        if not config:
            raise InputError(f"model {model}: it has no config.json")
        if not image_config:
            raise InputError(f"model {model}: not an image captioner (it has no image processor)")
        classes = config.get("architectures") or []
        if classes and not any(map(WRITES_TEXT.search, classes)):
            raise InputError(f"model {model}: not an image captioner (it is a {classes[0]})")
        generation_config = read("generation_config.json")
        return cls(name, revision, is_local, is_chat, config, image_config, generation_config)

    def folder(self, *, weights: bool) -> Path:
        if self.is_local:
            return Path(self.name)
        return fetch(f"{self.name}@{self.revision}", weights=weights)

    @property
    def takes_prompt(self) -> bool:
        return self.config.get("model_type") != "vision-encoder-decoder"

    @property
    def can_tile(self) -> bool:
        return "do_image_splitting" in self.image_config

    @property
    def has_tuned_path(self) -> bool:
        text, vision = self.config.get("text_config", {}), self.config.get("vision_config", {})
        rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
        steps = ("do_resize", "do_rescale", "do_normalize")
        return (
            self.config.get("model_type") == "idefics3"
            and text.get("model_type", "llama") == "llama"
            and text.get("hidden_act", "silu") == "silu"
            and rope.get("rope_type", "default") in ("default", "llama3")
            and vision.get("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh"
            and all(self.image_config.get(step, True) for step in steps)
            and "longest_edge" in self.image_config.get("size", {})
            and "longest_edge" in self.image_config.get("max_image_size", {})
            and self.generation_config.keys() <= PLAIN_GENERATION
        )


def _digest_of_files(folder: Path) -> str:
    digest = hashlib.sha256()
    patterns = SETTINGS_FILES + WEIGHTS_FILES + LEGACY_WEIGHTS_FILES
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
