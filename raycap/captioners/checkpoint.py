"""What a transformers checkpoint can do, told without importing torch or loading weights."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from raycap.errors import InputError
from raycap.nn.files import ModelFiles

WRITES_TEXT = re.compile("ConditionalGeneration|CausalLM|EncoderDecoder|TextToText|Vision2Seq")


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
