"""How an image and a prompt become the inputs of a transformers captioner."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image

from raycap.captioners.checkpoint import Checkpoint
from raycap.nn.loading import from_pretrained
from raycap.settings import CaptionSettings


class Prompter:
    """The model's own processor, with its image backend fixed to Pillow.

    transformers otherwise picks torchvision wherever that is installed, whose pixels differ.
    """

    def __init__(self, checkpoint: Checkpoint, settings: CaptionSettings) -> None:
        from transformers import AutoProcessor, AutoTokenizer
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        load = partial(from_pretrained, files=checkpoint.files, failure="its processor is unusable")
        self._processor: Any = None
        self._prompt, self._is_chat = settings.prompt or "", checkpoint.is_chat
        if checkpoint.takes_prompt:
            self._processor = load(AutoProcessor, backend="pil")
            self.tokenizer = self._processor.tokenizer
            self.image_processor = self._processor.image_processor
        else:
            self.tokenizer = load(AutoTokenizer)
            self.image_processor = load(AutoImageProcessor, backend="pil")
        if checkpoint.can_tile:
            self.image_processor.do_image_splitting = settings.tiles

    def _filled(self, images: int, prompt: str | None, opening: str) -> tuple[str, bool]:
        """The whole text, and whether the tokenizer is to add its special tokens."""
        text = self._prompt if prompt is None else prompt
        if self._processor and self._is_chat:
            content = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
            turn = {"role": "user", "content": content}
            text = self._processor.apply_chat_template([turn], add_generation_prompt=True)
        start = self.tokenizer.bos_token  # a chat template may have written it itself
        return f"{text} {opening}" if opening else text, not (start and text.startswith(start))

    def unexpanded(self, images: int, prompt: str | None, opening: str = "") -> list[int]:
        """The prompt's tokens, with a single one for each image."""
        text, add_special = self._filled(images, prompt, opening)
        return self.tokenizer(text, add_special_tokens=add_special)["input_ids"]

    def expansion(self, size: tuple[int, int]) -> list[int]:
        """The tokens that stand for an image of this size."""
        blank, text = Image.new("RGB", size), self._processor.image_token
        return self._processor(images=[blank], text=[text], add_special_tokens=False)["input_ids"][
            0
        ]

    def inputs(
        self, images: Sequence[Image.Image], prompt: str | None = None, opening: str = ""
    ) -> dict[str, Any]:
        """The keyword arguments of `generate`, as tensors with a batch of one."""
        text, add_special = self._filled(len(images), prompt, opening)
        if self._processor is None or not text:
            return dict(self.image_processor(images=images[0], return_tensors="pt"))
        inputs = dict(
            self._processor(
                images=list(images),
                text=[text],
                add_special_tokens=add_special,
                return_tensors="pt",
            )
        )
        closed = inputs["input_ids"][0, -1] == self.tokenizer.sep_token_id
        if closed and self._processor.__class__.__name__ == "GitProcessor":
            # GIT would read the separator as the end of the caption that the prompt begins.
            for name in ("input_ids", "attention_mask"):
                inputs[name] = inputs[name][:, :-1]
        return inputs

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True)

    def tokens(self, text: str) -> list[int]:
        """Of a caption, as the model would write it after its prompt."""
        return self.tokenizer(f" {text}" if self._is_chat else text, add_special_tokens=False)[
            "input_ids"
        ]
