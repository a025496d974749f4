"""Plain transformers, as the oracle of the engine."""

import torch
import transformers as tf
from PIL import Image


class Stock:
    """One image at a time, the way each family's model card does it."""

    def __init__(self, folder, family, prompt, tiles=False, **generating):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = tf.AutoTokenizer.from_pretrained(folder)
        self.family, self.prompt, self.generating = family, prompt, generating
        loader = tf.ViTImageProcessorPil if family == "vit-gpt2" else tf.AutoProcessor
        options = {"do_image_splitting": tiles} if family == "idefics3" else {}
        self.processor = loader.from_pretrained(folder, **options)

    def inputs(self, pixels):
        image = Image.fromarray(pixels)
        if self.family in ("idefics3", "llava"):
            content = [{"type": "image", "image": image}, {"type": "text", "text": self.prompt}]
            inputs = self.processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
            return inputs["pixel_values"], inputs["input_ids"]
        start = [1, *self.tokenizer(self.prompt, add_special_tokens=False)["input_ids"]]
        return self.processor(images=image, return_tensors="pt")["pixel_values"], torch.tensor(
            [start]
        )

    def tokens(self, pixels):
        values, ids = self.inputs(pixels)
        prompt = {} if ids.shape[1] == 1 else {"input_ids": ids}
        if prompt and self.family == "blip":
            prompt["input_ids"] = torch.cat([ids, torch.tensor([[2]])], 1)
        written = self.model.generate(pixel_values=values, **prompt, **self.generating)
        return tuple(written[0, ids.shape[1] :].tolist())

    @torch.no_grad()
    def logprob(self, pixels, tokens):
        values, ids = self.inputs(pixels)
        ids = torch.cat([ids, torch.tensor([tokens])], 1)
        name = "decoder_input_ids" if self.family == "vit-gpt2" else "input_ids"
        mask = {"attention_mask": torch.ones_like(ids)} if self.family == "git" else {}
        logits = self.model(pixel_values=values, **{name: ids}, **mask).logits[0]
        return float(
            logits[-len(tokens) - 1 : -1].log_softmax(-1)[range(len(tokens)), tokens].sum()
        )
