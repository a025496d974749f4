"""The captioner alone against stock `generate`, on full-size random weights stored in bf16.

It needs no Ray, no download and no data, and uses a GPU if there is one. Captions have a fixed
length. Both sides are handed prepared pixels. Stock gets its best batch size, and raycap the calls
that a run would make. Qwen's photos have mixed sizes, and its stock loop also scores the originals'
captions, as raycap always does.
"""

import argparse
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
import transformers as tf
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from benchmarks.checks import Checks
from benchmarks.floor import calls_of, least_flop, matrix_rate
from raycap.captioners.engine import GPU_PACKETS_PER_CALL
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.captioners.prompting import Prompter
from raycap.nn.timing import processor
from raycap.settings import CaptionSettings
from tests.support.random_models import FAMILIES, FULL_SIZE

VARIANTS, TOKENS = 6, 14
SIZES = [(640, 480), (427, 640), (500, 375), (640, 427), (480, 480)]
# The least speed-up over stock fp32. On a CPU, SmolVLM's target is its share of the floor.
TARGETS = {"cpu": {"idefics3": 1}, "cuda": {"idefics3": 4}}


def requests_of(preprocessor, images, seed):
    random, requests = np.random.default_rng(seed), []
    for number in range(images):
        coarse = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        pixels = np.asarray(coarse.resize(SIZES[number % len(SIZES)]))
        (original, view_of), variants = preprocessor.prepare(pixels), []
        for y, x in random.integers(0, 340, (VARIANTS, 2)):
            variant = pixels.copy()
            variant[y : y + 30, x : x + 80] = 0
            variants.append(view_of(variant))
        requests.append(Request(original, variants))
    return requests


def stock_inputs(model, prompt, views):
    if prompt is not None:
        tiles = torch.from_numpy(np.stack([view.parts["global"].array for view in views]))
        pixels = (tiles.to(model.device).permute(0, 3, 1, 2)[:, None] / 255 - 0.5) / 0.5
        return {"input_ids": prompt.expand(len(views), -1).to(model.device), "pixel_values": pixels}
    inputs = {}
    for name in views[0].parts:
        parts = [torch.from_numpy(view.parts[name].array).to(model.device) for view in views]
        if name.endswith(("ids", "mask")):
            inputs[name] = pad_sequence(
                [p[0] for p in parts], batch_first=True, padding_side="left"
            )
        else:
            inputs[name] = torch.cat(parts)
    return inputs


def stock_scores(model, views, captions):
    inputs = stock_inputs(model, None, views)
    captions = torch.tensor(captions, device=model.device)
    following = {"input_ids": captions, "attention_mask": captions >= 0}
    for name in ("input_ids", "attention_mask", "mm_token_type_ids"):
        inputs[name] = torch.cat([inputs[name], following.get(name, 0 * captions)[:, :-1]], 1)
    logits = model(**inputs, logits_to_keep=TOKENS, use_cache=False).logits
    return logits.log_softmax(-1).gather(2, captions[..., None]).sum((1, 2)).tolist()


@torch.inference_mode()
def stock(model, prompt, requests, batch):
    views, written = [view for r in requests for view in (r.original, *r.variants)], []
    for start in range(0, len(views), batch):
        inputs = stock_inputs(model, prompt, views[start : start + batch])
        written += map(tuple, model.generate(**inputs, max_new_tokens=TOKENS)[:, -TOKENS:].tolist())
    if "image_grid_thw" in views[0].parts:
        originals = written[:: VARIANTS + 1]
        pairs = [(v, its) for r, its in zip(requests, originals, strict=True) for v in r.variants]
        for start in range(0, len(pairs), batch):
            stock_scores(model, *zip(*pairs[start : start + batch], strict=True))
    return written


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def ours(engine, device, requests, warm_up):
    captioner, views = engine.captioner(device), engine.tiles_per_packet
    if device == "cuda":
        views *= GPU_PACKETS_PER_CALL
    if engine.is_tuned:
        calls = calls_of(requests, views)
    else:
        images = max(
            1, int(engine.tiles_per_packet / engine.view_tiles(640 * 480) / (VARIANTS + 1))
        )
        images *= GPU_PACKETS_PER_CALL if device == "cuda" else 1
        calls = [requests[start : start + images] for start in range(0, len(requests), images)]
    captioner.caption(warm_up)
    return timed(lambda: [reply for call in calls for reply in captioner.caption(call)])


def best_stock(model, prompt, requests, warm_up, batches):
    times = []
    for batch in batches:
        if warm_up:
            stock(model, prompt, warm_up, batch)
        times.append((*timed(stock, model, prompt, requests, batch), batch))
    return min(times)


def share_equal(replies, expected):
    found = [caption.tokens for reply in replies for caption in (reply.original, *reply.variants)]
    assert len(set(found)) > 1, "these weights ignore the image"
    return np.mean([a == b for a, b in zip(found, expected, strict=True)])


def saved(family, folder):
    torch.manual_seed(0)
    model, preprocessors = FAMILIES[family](**FULL_SIZE[family])
    model.generation_config.eos_token_id = None
    for part in (model.bfloat16(), *preprocessors):
        part.save_pretrained(folder)
    return resolve_engine(CaptionSettings(model=folder, max_tokens=TOKENS))


def compare(engine, family, device, images, batches, checks):
    def loaded(dtype):
        kind = tf.AutoModelForImageTextToText
        return kind.from_pretrained(engine.settings.model, dtype=dtype).to(device)

    def rate(seconds):
        return f"{images * (VARIANTS + 1) / seconds:.3g} captions a second"

    on_gpu, prompt = device == "cuda", None
    if engine.is_tuned:
        blank = Image.new("RGB", (640, 480))
        prompt = Prompter(engine.checkpoint, engine.settings).inputs([blank])["input_ids"]
    requests = requests_of(engine.preprocessor(), images, 1)
    warm_up = requests_of(engine.preprocessor(), images // 2 if on_gpu else 0, 0)
    seconds, replies = ours(engine, device, requests, warm_up)
    theirs, expected, batch = best_stock(loaded(torch.float32), prompt, requests, warm_up, batches)
    print(f"{family}: raycap {rate(seconds)}; stock fp32 {rate(theirs)}, in batches of {batch}")
    checks.at_least("  speed-up", theirs / seconds, TARGETS[device].get(family, 1.5))
    checks.at_least("  share of captions equal", share_equal(replies, expected), 0.98)
    if engine.is_tuned:
        flop = sum(map(least_flop, requests, replies)) * (2 if on_gpu else 1)  # two terms
        best = matrix_rate(device, torch.bfloat16 if on_gpu else torch.float32)
        print(f"  {flop / best / seconds:.0%} of the floor, at {best / 1e9:,.0f} GFLOP/s")
    if on_gpu:
        bf16, rough, batch = best_stock(loaded(torch.bfloat16), prompt, requests, warm_up, batches)
        same = np.mean([a == b for a, b in zip(rough, expected, strict=True)])
        print(f"  stock bf16 {rate(bf16)}, in batches of {batch}, {same:.1%} equal")
        checks.at_least("  speed-up over stock bf16", bf16 / seconds, int(engine.is_tuned))
        fast = replace(engine, settings=replace(engine.settings, precision="fast"))
        seconds, replies = ours(fast, device, requests, warm_up)
        print(f"  raycap fast {rate(seconds)}, {share_equal(replies, expected):.1%} equal")


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, batches = (256, [64, 256, 896]) if device == "cuda" else (4, [1, 7, 28])
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("families", nargs="*", default=["idefics3"], help=", ".join(FULL_SIZE))
    arguments.add_argument("--images", type=int, default=images)
    arguments.add_argument("--batches", type=int, nargs="+", default=batches)
    args, checks = arguments.parse_args(), Checks()
    tf.logging.set_verbosity_error()
    print(processor(device))
    for family in args.families:
        with tempfile.TemporaryDirectory() as folder:
            compare(saved(family, folder), family, device, args.images, args.batches, checks)
    checks.finish()


if __name__ == "__main__":
    main()
