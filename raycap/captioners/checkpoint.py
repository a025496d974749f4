"""What a transformers checkpoint can do, told without importing torch or loading weights."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.settings import DEFAULT_PROMPT

WRITES_TEXT = re.compile("ConditionalGeneration|CausalLM|EncoderDecoder|TextToText|Vision2Seq")
# By model type, what those that do not chat were trained to caption after.
FAMILY_PROMPTS = {
    "blip": "",
    "blip-2": "",
    "florence2": "<CAPTION>",
    "git": "",
    "instructblip": "A short image description:",
    "paligemma": "caption en",
    "vision-encoder-decoder": "",
}
# 1,280 tokens of a Qwen2-VL, which is the bound that its makers suggest.
DEFAULT_MAX_PIXELS = 1280 * 28 * 28


@dataclass(frozen=True)
class Checkpoint:
    files: ModelFiles
    is_chat: bool
    config: dict[str, Any]
    image_config: dict[str, Any]
    generation_config: dict[str, Any]
    processor_class: str | None

    @classmethod
    def of(cls, files: ModelFiles) -> Checkpoint:
        model, read, folder = files.name, files.read, files.folder(weights=False)
        config, processor_config = read("config.json"), read("processor_config.json")
        image_config = processor_config.get("image_processor") or read("preprocessor_config.json")
        tokenizer_config = read("tokenizer_config.json")
        has_template = (
            processor_config.get("chat_template")
            or tokenizer_config.get("chat_template")
            or any(folder.glob("chat_template.*"))
        )
        # Their tokenizers may carry the template of the language model that they began as.
        is_chat = bool(has_template) and config.get("model_type") not in FAMILY_PROMPTS
        if not config:
            raise InputError(f"model {model}: it has no config.json")
        if not image_config:
            raise InputError(f"model {model}: not an image captioner (it has no image processor)")
        classes = config.get("architectures") or []
        if classes and not any(map(WRITES_TEXT.search, classes)):
            raise InputError(f"model {model}: not an image captioner (it is a {classes[0]})")
        named = (
            c.get("processor_class") for c in (processor_config, image_config, tokenizer_config)
        )
        processor_class = next(filter(None, named), None)
        generation_config = read("generation_config.json")
        return cls(files, is_chat, config, image_config, generation_config, processor_class)

    @property
    def default_prompt(self) -> str:
        return (
            DEFAULT_PROMPT
            if self.is_chat
            else FAMILY_PROMPTS.get(self.config.get("model_type", ""), "")
        )

    @property
    def default_max_pixels(self) -> int | None:
        """None unless the model takes any resolution, and so makes a token of every patch."""
        own = self.image_config.get("max_pixels")
        if "merge_size" in self.image_config:
            own = own or (self.image_config.get("size") or {}).get("longest_edge")
        return min(own, DEFAULT_MAX_PIXELS) if own else None

    @property
    def takes_prompt(self) -> bool:
        return self.config.get("model_type") != "vision-encoder-decoder"

    @property
    def is_bf16(self) -> bool:
        """Whether its weights are stored so."""
        return "bfloat16" in (self.config.get("dtype"), self.config.get("torch_dtype"))

    @property
    def can_tile(self) -> bool:
        return "do_image_splitting" in self.image_config
