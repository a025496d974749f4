"""How an image and a prompt become the inputs of a transformers captioner."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image

from raycap.captioners.checkpoint import Checkpoint
from raycap.captioners.processor import FAILURE, load_processor
from raycap.nn.loading import from_pretrained
from raycap.settings import CaptionSettings


class Prompter:
    """The model's own processor."""

    def __init__(self, checkpoint: Checkpoint, settings: CaptionSettings) -> None:
        from transformers import AutoTokenizer
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        self._processor: Any = None
        self._prompt, self._is_chat = settings.prompt or "", checkpoint.is_chat
        self._family = checkpoint.config.get("model_type")
        if checkpoint.takes_prompt:
            self._processor = load_processor(checkpoint)
            self.tokenizer = self._processor.tokenizer
            self.image_processor = self._processor.image_processor
        else:
            load = partial(from_pretrained, files=checkpoint.files, failure=FAILURE)
            self.tokenizer = load(AutoTokenizer)
            self.image_processor = load(AutoImageProcessor, backend="pil")
        if checkpoint.can_tile:
            self.image_processor.do_image_splitting = settings.tiles
        if settings.max_pixels:
            size = self.image_processor.size  # its edges are areas
            size.longest_edge = settings.max_pixels
            size.shortest_edge = min(size.shortest_edge, settings.max_pixels)

    def _filled(self, images: int, prompt: str | None, opening: str) -> tuple[str, bool]:
        """The whole text, and whether the tokenizer is to add its special tokens."""
        text = self._prompt if prompt is None else prompt
        marker = str(getattr(self._processor, "image_token", "<image>"))
        if marker not in text:  # else the user has written the whole text
            if self._is_chat:
                text = self._turn(images, marker, text)
            elif self._family == "paligemma":
                text = marker * images + text
        start = self.tokenizer.bos_token  # a chat template may have written it itself
        return f"{text} {opening}" if opening else text, not (start and text.startswith(start))

    def _turn(self, images: int, marker: str, text: str) -> str:
        template = self._processor.chat_template or self.tokenizer.chat_template
        template = template["default"] if isinstance(template, dict) else template
        if "image" not in template:  # that of a language model, which knows only text
            turn = {"role": "user", "content": f"{marker}\n" * images + text}
            return self.tokenizer.apply_chat_template(
                [turn], chat_template=template, add_generation_prompt=True, tokenize=False
            )
        content = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
        return self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=template,
            add_generation_prompt=True,
        )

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
        inputs.pop("labels", None)  # PaliGemma's, for training
        if self._family == "git" and inputs["input_ids"][0, -1] == self.tokenizer.sep_token_id:
            # GIT would read the separator as the end of the caption that the prompt begins.
            for name in ("input_ids", "attention_mask"):
                inputs[name] = inputs[name][:, :-1]
        return inputs

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True)

    def tokens(self, text: str) -> list[int]:
        """Of a caption, as the model would write it after its prompt."""
        text = f" {text}" if self._is_chat else text
        start = [self.tokenizer.bos_token_id] if self._family == "florence2" else []
        return start + self.tokenizer(text, add_special_tokens=False)["input_ids"]
