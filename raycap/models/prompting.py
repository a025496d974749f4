"""How an image and a prompt become the inputs of a transformers captioner."""

from __future__ import annotations

from typing import Any

from PIL import Image

from raycap.models.checkpoint import Checkpoint
from raycap.settings import CaptionSettings


class Prompter:
    """The model's own processor, with its image backend fixed to Pillow.

    transformers otherwise picks torchvision wherever that is installed, whose pixels differ.
    """

    def __init__(self, checkpoint: Checkpoint, settings: CaptionSettings) -> None:
        from transformers import AutoProcessor, AutoTokenizer
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        folder = checkpoint.folder(weights=False)
        self._processor, self._text = None, settings.prompt
        if checkpoint.takes_prompt:
            self._processor = AutoProcessor.from_pretrained(folder, backend="pil")
            self.tokenizer = self._processor.tokenizer
            self.image_processor = self._processor.image_processor
        else:
            self.tokenizer = AutoTokenizer.from_pretrained(folder)
            self.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
        if checkpoint.can_tile:
            self.image_processor.do_image_splitting = settings.tiles
        if self._processor and checkpoint.is_chat:
            content = [{"type": "image"}, {"type": "text", "text": settings.prompt}]
            turn = {"role": "user", "content": content}
            self._text = self._processor.apply_chat_template([turn], add_generation_prompt=True)

    def inputs(self, image: Image.Image) -> dict[str, Any]:
        """The keyword arguments of `generate`, as tensors with a batch of one."""
        if self._processor is None or not self._text:
            return dict(self.image_processor(images=image, return_tensors="pt"))
        # A chat template may have written the start token itself.
        start = self.tokenizer.bos_token
        inputs = dict(
            self._processor(
                images=[image],
                text=[self._text],
                add_special_tokens=not (start and self._text.startswith(start)),
                return_tensors="pt",
            )
        )
        closed = inputs["input_ids"][0, -1] == self.tokenizer.sep_token_id
        if closed and self._processor.__class__.__name__ == "GitProcessor":
            # GIT would read the separator as the end of the caption that the prompt begins.
            for name in ("input_ids", "attention_mask"):
                inputs[name] = inputs[name][:, :-1]
        return inputs

    def text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True).strip()
