"""What a transformers checkpoint can do, told without importing torch or loading weights."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from raycap.errors import InputError
from raycap.models.files import ModelFiles
from raycap.models.resample import FILTERS

WRITES_TEXT = re.compile("ConditionalGeneration|CausalLM|EncoderDecoder|TextToText|Vision2Seq")
# Entries of generation_config.json that leave greedy decoding plain.
PLAIN_GENERATION = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("do_sample", "temperature", "top_k", "top_p", "output_attentions", "output_hidden_states"),
    *("_from_model_config", "transformers_version"),
}


@dataclass(frozen=True)
class Checkpoint:
    files: ModelFiles
    is_chat: bool
    config: dict[str, Any]
    image_config: dict[str, Any]
    generation_config: dict[str, Any]

    @classmethod
    def of(cls, files: ModelFiles) -> Checkpoint:
        model, read, folder = files.name, files.read, files.folder(weights=False)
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
        return cls(files, is_chat, config, image_config, generation_config)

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
            and self.image_config.get("resample", 1) in FILTERS
            and "longest_edge" in self.image_config.get("size", {})
            and "longest_edge" in self.image_config.get("max_image_size", {})
            and self.generation_config.keys() <= PLAIN_GENERATION
        )
