"""The captioner alone against stock `generate`, on random weights of SmolVLM-256M's size.

It needs no Ray, no download and no data, and uses a GPU if there is one. Captions have a fixed
length. Both sides are handed prepared pixels, and stock gets its best batch size.
"""

import argparse
import tempfile
import time

import numpy as np
import torch

from benchmarks.random_models import SMOLVLM_256M, idefics3
from raycap.models.engine import Engine
from raycap.models.interface import Request
from raycap.settings import CaptionSettings

VARIANTS, TOKENS = 6, 14


def requests_of(engine, images, seed):
    random, requests = np.random.default_rng(seed), []
    for _ in range(images):
        pixels = random.integers(0, 256, (480, 640, 3), np.uint8)
        original, view_of = engine.preprocessor().prepare(pixels)
        variants = []
        for y, x in random.integers(0, 400, (VARIANTS, 2)):
            variant = pixels.copy()
            variant[y : y + 30, x : x + 80] = 0
            variants.append(view_of(variant))
        requests.append(Request((640, 480), original, variants))
    return requests


@torch.inference_mode()
def stock(model, prompt, requests, batch):
    tiles = [view["global"].array for r in requests for view in (r.original, *r.variants)]
    written = []
    for start in range(0, len(tiles), batch):
        pixels = torch.tensor(np.stack(tiles[start : start + batch])).to(model.device)
        pixels = (pixels.permute(0, 3, 1, 2)[:, None] / 255 - 0.5) / 0.5
        ids = prompt.expand(len(pixels), -1).to(model.device)
        output = model.generate(input_ids=ids, pixel_values=pixels, max_new_tokens=TOKENS)
        written += map(tuple, output[:, -TOKENS:].tolist())
    return written


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    on_gpu = device == "cuda"
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=128 if on_gpu else 2)
    arguments.add_argument("--batches", type=int, nargs="+", default=[64, 256] if on_gpu else [14])
    args = arguments.parse_args()
    torch.manual_seed(0)
    model, (processor,) = idefics3(**SMOLVLM_256M)
    model.generation_config.eos_token_id = None
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        engine = Engine.resolve(CaptionSettings(model=folder, max_tokens=TOKENS))
        captioner = engine.captioner(device)
        content = [{"type": "image"}, {"type": "text", "text": engine.settings.prompt}]
        text = processor.apply_chat_template([{"role": "user", "content": content}])
        blank = np.zeros((480, 640, 3), np.uint8)
        prompt = processor(images=[blank], text=text, do_image_splitting=False, return_tensors="pt")
        prompt, model = prompt["input_ids"], model.to(device).eval()
        requests = requests_of(engine, args.images, 1)
        if on_gpu:
            captioner.caption(warm_up := requests_of(engine, 8, 0))
            stock(model, prompt, warm_up, args.batches[0])
        seconds, replies = timed(captioner.caption, requests)
    best, expected = min(timed(stock, model, prompt, requests, batch) for batch in args.batches)
    ours = [caption.tokens for reply in replies for caption in (reply.original, *reply.variants)]
    equal = np.mean([a == b for a, b in zip(ours, expected, strict=True)])
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, {len(ours)} captions")
    print(f"stock {len(ours) / best:.2f}/s, raycap {len(ours) / seconds:.2f}/s")
    print(f"speed-up {best / seconds:.2f}, {equal:.0%} of captions equal")


if __name__ == "__main__":
    main()
