"""One peer's captions for a file of images, timed after its start-up. Imports nothing of raycap."""

import json
import sys
import time

import numpy as np
from PIL import Image


def load(job):
    import torch

    if job["peer"] == "stock":
        from transformers import AutoModelForImageTextToText

        dtype = torch.float32 if job["precision"] == "exact" else torch.bfloat16
        return AutoModelForImageTextToText.from_pretrained(job["model"], dtype=dtype)
    from optimum.intel import OVModelForVisualCausalLM

    hint = "f32" if job["precision"] == "exact" else "bf16"
    config = {"INFERENCE_PRECISION_HINT": hint, "KV_CACHE_PRECISION": hint}
    return OVModelForVisualCausalLM.from_pretrained(
        job["model"], export=True, load_in_8bit=False, ov_config=config
    )


def main():
    from transformers import AutoProcessor

    job = json.load(sys.stdin)
    model = load(job)
    pillow = {"backend": "pil"} if job["peer"] == "stock" else {"use_fast": False}
    processor = AutoProcessor.from_pretrained(job["model"], padding_side="left", **pillow)
    processor.image_processor.do_image_splitting = job["tiles"]
    content = [{"type": "image"}, {"type": "text", "text": job["prompt"]}]
    turns = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)

    def captions(images):
        nested = [[image] for image in images]
        inputs = processor(
            text=[text] * len(images), images=nested, padding=True, return_tensors="pt"
        )
        written = model.generate(**inputs, max_new_tokens=job["max_tokens"], do_sample=False)
        texts = processor.batch_decode(
            written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return [text.strip() for text in texts]

    images, batch = list(map(Image.fromarray, np.load(job["images"]).values())), job["batch"]
    captions([Image.new("RGB", (512, 16))])
    started = time.perf_counter()
    texts = [
        text for at in range(0, len(images), batch) for text in captions(images[at : at + batch])
    ]
    print(json.dumps({"seconds": time.perf_counter() - started, "captions": texts}))


if __name__ == "__main__":
    main()
