"""The captioner alone against stock `generate`, on full-size random weights.

It needs no Ray, no download and no data, and uses a GPU if there is one. Captions have a fixed
length. Both sides are handed prepared pixels, and stock gets its best batch size.
"""

import argparse
import tempfile
import time

import numpy as np
import torch
from PIL import Image

from benchmarks.checks import Checks
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.captioners.prompting import Prompter
from raycap.settings import CaptionSettings
from tests.support.random_models import FAMILIES, FULL_SIZE

VARIANTS, TOKENS = 6, 14


def requests_of(preprocessor, images, seed):
    random, requests = np.random.default_rng(seed), []
    for _ in range(images):
        coarse = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        original, view_of = preprocessor.prepare(pixels := np.asarray(coarse.resize((640, 480))))
        variants = []
        for y, x in random.integers(0, 400, (VARIANTS, 2)):
            variant = pixels.copy()
            variant[y : y + 30, x : x + 80] = 0
            variants.append(view_of(variant))
        requests.append(Request(original, variants))
    return requests


@torch.inference_mode()
def stock(model, prompt, requests, batch):
    views, written = [view for r in requests for view in (r.original, *r.variants)], []
    for start in range(0, len(views), batch):
        arrays = [
            part.array for view in views[start : start + batch] for part in view.parts.values()
        ]
        if prompt is None:
            inputs = {"pixel_values": torch.tensor(np.concatenate(arrays)).to(model.device)}
        else:
            tiles = torch.tensor(np.stack(arrays)).to(model.device).permute(0, 3, 1, 2)[:, None]
            ids = prompt.expand(len(tiles), -1).to(model.device)
            inputs = {"input_ids": ids, "pixel_values": (tiles / 255 - 0.5) / 0.5}
        written += map(tuple, model.generate(**inputs, max_new_tokens=TOKENS)[:, -TOKENS:].tolist())
    return written


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def compare(family, device, images, batches):
    """Captions a second of raycap and of stock, and the share that are equal."""
    torch.manual_seed(0)
    model, preprocessors = FAMILIES[family](**FULL_SIZE[family])
    model.generation_config.eos_token_id = None
    with tempfile.TemporaryDirectory() as folder:
        for part in (model, *preprocessors):
            part.save_pretrained(folder)
        engine = resolve_engine(CaptionSettings(model=folder, max_tokens=TOKENS))
        captioner, preprocessor, prompt = engine.captioner(device), engine.preprocessor(), None
        if engine.is_tuned:
            blank = Image.new("RGB", (640, 480))
            prompt = Prompter(engine.checkpoint, engine.settings).inputs([blank])["input_ids"]
    model, requests = model.to(device).eval(), requests_of(preprocessor, images, 1)
    if device == "cuda":
        captioner.caption(warm_up := requests_of(preprocessor, 32, 0))
        stock(model, prompt, warm_up, batches[0])
    seconds, replies = timed(captioner.caption, requests)
    best, expected = min(timed(stock, model, prompt, requests, batch) for batch in batches)
    ours = [caption.tokens for reply in replies for caption in (reply.original, *reply.variants)]
    assert len(set(ours)) > 1, "these weights ignore the image"
    equal = np.mean([a == b for a, b in zip(ours, expected, strict=True)])
    return len(ours) / seconds, len(ours) / best, equal


def main():
    on_gpu = torch.cuda.is_available()
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("families", nargs="*", default=["idefics3"], help=", ".join(FULL_SIZE))
    arguments.add_argument("--images", type=int, default=128 if on_gpu else 4)
    arguments.add_argument(
        "--batches", type=int, nargs="+", default=[64, 256] if on_gpu else [14, 28]
    )
    args, checks = arguments.parse_args(), Checks()
    print(torch.cuda.get_device_name() if on_gpu else "CPU")
    for family in args.families:
        ours, theirs, equal = compare(
            family, "cuda" if on_gpu else "cpu", args.images, args.batches
        )
        print(f"{family}: raycap {ours:.2f} captions a second, stock {theirs:.2f}")
        target = 1.5 if family != "idefics3" else 3 if on_gpu else 2.5
        checks.at_least("  speed-up", ours / theirs, target)
        checks.at_least("  share of captions equal", equal, 0.98)
    checks.finish()


if __name__ == "__main__":
    main()
