"""The whole `raycap run` process against a stock transformers loop, on the same variants.

The stock side is timed from loading its model to its last caption. It is handed the variants for
free, captions each original once, and computes no metric.
"""

import random
import tempfile
import time
from itertools import islice
from pathlib import Path

import pandas as pd

from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure, parser
from raycap.ablation.catalog import parse_ablation
from raycap.datasets.manifest import build_manifest
from raycap.report.pairs import load_scene
from raycap.runs.folder import RunFolder
from raycap.settings import DEFAULT_MODEL
from raycap.workflows.study.options import RunSpec

ORIGINAL = "original"


def sample_text_images(coco, count, seed, folder):
    spec = RunSpec(images=coco / "images", text=coco / "cocotext.json", out=folder)
    names = sorted(image.file_name for image in build_manifest(spec).images if image.boxes)
    folder.mkdir()
    for name in random.Random(seed).sample(names, count):
        (folder / name).symlink_to(coco.resolve() / "images" / name)


def views_of(run, rows):
    """((image id, ablation), pixels) for each original and each of its variants."""
    spec = run.record()["spec"]
    for image_id, image in run.images().items():
        scene = load_scene(spec, image)
        yield (image_id, ORIGINAL), scene.pixels
        for name in rows.loc[image_id].index:
            yield (image_id, name), scene.variant(parse_ablation(name))[0]


class Stock:
    def __init__(self, spec):
        import torch
        from transformers import AutoModelForImageTextToText, AutoProcessor

        torch.set_grad_enabled(False)
        self.torch, self.max_tokens = torch, spec["max_tokens"]
        dtype = torch.float32 if spec["precision"] == "exact" else torch.bfloat16
        self.model = AutoModelForImageTextToText.from_pretrained(DEFAULT_MODEL, dtype=dtype)
        self.processor = AutoProcessor.from_pretrained(
            DEFAULT_MODEL, backend="pil", do_image_splitting=spec["tiles"], padding_side="left"
        )
        content = [{"type": "image"}, {"type": "text", "text": spec["prompt"]}]
        turns = [{"role": "user", "content": content}]
        self.text = self.processor.apply_chat_template(turns, add_generation_prompt=True)

    def inputs(self, images):
        texts, images = [self.text] * len(images), [[image] for image in images]
        return self.processor(text=texts, images=images, padding=True, return_tensors="pt")

    def generate(self, images):
        inputs = self.inputs(images)
        written = self.model.generate(**inputs, max_new_tokens=self.max_tokens, do_sample=False)
        texts = self.processor.batch_decode(
            written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return [text.strip() for text in texts]

    def logprob(self, image, tokens):
        inputs, target = self.inputs([image]), self.torch.tensor([list(map(int, tokens))])
        ids = self.torch.cat([inputs["input_ids"], target], 1)
        logits = self.model(input_ids=ids, pixel_values=inputs["pixel_values"]).logits
        logprobs = logits[0, -len(tokens) - 1 : -1].float().log_softmax(-1)
        return float(logprobs.gather(1, target.T).sum())


def worst_logprob_error(stock, views, rows, variants):
    errors = []
    for (image_id, name), pixels in views:
        logprob = stock.logprob(pixels, rows.loc[image_id]["original_tokens"].iloc[0])
        if name == ORIGINAL:
            original = logprob
        else:
            errors.append(abs(original - logprob - rows.loc[image_id, name]["logprob_drop"]))
        if len(errors) == variants:
            break
    return max(errors)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, help="default: 50, or 6 with --tiles")
    arguments.add_argument("--tiles", action="store_true")
    arguments.add_argument("--precision", default="exact", choices=["exact", "fast"])
    arguments.add_argument("--batch", type=int, help="stock's; default: 16, or 1 with --tiles")
    arguments.add_argument("--logprobs", type=int, default=0, help="variants to check these on")
    arguments.add_argument("--seed", type=int, default=1)
    args = arguments.parse_args()
    coco, checks = args.data / "coco", Checks()

    with tempfile.TemporaryDirectory() as scratch:
        images, out = Path(scratch, "images"), Path(scratch, "run")
        sample_text_images(coco, args.images or (6 if args.tiles else 50), args.seed, images)
        flags = ["--images", images, "--text", coco / "cocotext.json", "--out", out]
        flags += ["--precision", args.precision, "--device", "cpu", *["--tiles"] * args.tiles]
        ours = measure([*RAYCAP, "run", *flags])
        run = RunFolder(str(out))
        rows = pd.read_parquet(out / "results").query("status == 'ok'")
        rows = rows.set_index(["image_id", "ablation"]).sort_index()
        views, spec = list(views_of(run, rows)), run.record()["spec"]

    started, captions, waiting = time.perf_counter(), {}, iter(views)
    stock = Stock(spec)
    while batch := dict(islice(waiting, args.batch or (1 if args.tiles else 16))):
        captions.update(zip(batch, stock.generate(list(batch.values())), strict=True))
    stock_seconds = time.perf_counter() - started

    print(f"{len(views)} captions: stock {stock_seconds:.1f} s, raycap {ours.seconds:.1f} s")
    checks.at_least("speed-up", stock_seconds / ours.seconds, 3.5 if args.tiles else 2.2)
    checks.at_most("peak memory, GB", ours.peak_gb, 6)
    if args.precision == "exact":
        mine = dict(rows["ablated"].items())
        mine |= {(image, ORIGINAL): text for (image, _), text in rows["original"].items()}
        same = sum(mine[view] == caption for view, caption in captions.items())
        checks.at_least("share of captions equal to stock's", same / len(captions), 0.98)
        noise = rows.xs("noise", level="ablation")["changed"].mean()
        checks.at_most("share changed by the noise control", noise, 0.02)
    if args.logprobs:
        error = worst_logprob_error(stock, views, rows, args.logprobs)
        checks.at_most(f"worst logprob_drop error on {args.logprobs} variants, nats", error, 0.01)
    checks.finish()


if __name__ == "__main__":
    main()
