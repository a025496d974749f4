"""What an answer costs: "does this model use the text in real photos?", and "does it read?".

It captions the COCO sample once, into `--run`, and then replays those rows in many seeded orders.
The usual method is blackout, its control and Jaccard, on the images that 80% power needs.
"""

import math
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.power import TTestPower

import raycap
from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure, parser
from benchmarks.study_speed import Stock, sample_text_images
from raycap.report.pairs import load_scene
from raycap.runs.folder import RunFolder
from raycap.workflows.study.analysis.hypothesis import SUPPORTED
from raycap.workflows.study.analysis.row_table import RowTable, ok_rows
from raycap.workflows.study.analysis.sequential import is_decided, questions, verdict_at
from raycap.workflows.study.analysis.verdicts import verdicts

ORDERS, BATCH = 200, 16
TEXT = ["text:inpaint", "shifted:inpaint"]
TEXT_IMAGES, WRITTEN_IMAGES = 124, 40


def rows_of(out, **options):
    if (run := RunFolder(out)).record() is None or run.record()["state"] != "finished":
        raycap.run(**options, out=out)
    return ok_rows(RowTable.of(run, run.record()).rows)


def effect_size(verdict):
    """dz: the mean paired difference over its standard deviation, as the interval implies it."""
    error = (verdict["high"] - verdict["low"]) / 2 / stats.t.ppf(0.975, verdict["n"] - 1)
    return verdict["effect"] / error / math.sqrt(verdict["n"])


def verdict_of(name, rows):
    return next(verdict for verdict in verdicts(rows, 0.0) if verdict["name"] == name)


def without_scores(rows):
    return rows.assign(token_shift=np.nan, logprob_drop=np.nan, target_lift=np.nan)


def until_decided(rows, random):
    """The verdict that `--ablations text:inpaint --until-decided` gives in one order."""
    order = random.permutation(rows["image_id"].unique()).tolist()
    ranks = rows["image_id"].astype(str).map({image: rank for rank, image in enumerate(order)})
    planned = pd.DataFrame({"image_id": rows["image_id"], "ablation": rows["ablation"]})
    ((name, question),) = questions(planned.assign(rank=ranks, group="text"), len(order)).items()
    for look in question.looks:
        if is_decided(verdict := verdict_at(name, look, rows, order)):
            break
    return verdict


def share_supported(rows, images, random):
    ids = rows["image_id"].unique()
    samples = (
        rows[rows["image_id"].isin(random.choice(ids, images, False))] for _ in range(ORDERS)
    )
    return np.mean([verdict_of("reads_text", some)["verdict"] == SUPPORTED for some in samples])


def stock_seconds(run, captions):
    """Loading the model, and then a batched `generate` loop at the rate of two batches."""
    spec, started = run.record()["spec"], time.perf_counter()
    stock, loaded = Stock(spec), time.perf_counter()
    photos = [load_scene(spec, image).pixels for image in islice(run.images().values(), 2 * BATCH)]
    for start in (0, BATCH):
        stock.generate(photos[start : start + BATCH])
    return loaded - started + (time.perf_counter() - loaded) / len(photos) * captions


def whole_run(inputs, seed):
    with tempfile.TemporaryDirectory() as out:
        flags = [part for name, path in inputs.items() for part in (f"--{name}", path)]
        asked = ["--ablations", TEXT[0], "--until-decided", "--seed", seed, "--out", out]
        seconds = measure([*RAYCAP, "run", *flags, *asked]).seconds
        return seconds, len(rows := RunFolder(out).table()) + len(rows["image_id"].unique())


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--run", type=Path, required=True, help="where the sample's rows are kept"
    )
    arguments.add_argument("--timed", type=int, default=3, help="whole runs to time")
    args, checks, random = arguments.parse_args(), Checks(), np.random.default_rng(0)
    coco = args.data / "coco"
    inputs = {"images": args.run / "images", "text": coco / "cocotext.json"}
    inputs["instances"] = coco / "instances.json"
    if not inputs["images"].exists():
        sample_text_images(coco, TEXT_IMAGES, 0, inputs["images"])
    rows = rows_of(run := args.run / "text", **inputs, ablations="text:inpaint,text:blackout")
    text = rows[rows["ablation"].isin(TEXT)]
    written = {"images": coco / "images", "ablations": "label:word", "limit": WRITTEN_IMAGES}
    label = rows_of(args.run / "label", **written)

    blackout = rows[rows["ablation"].isin(["text:blackout", "shifted:blackout"])]
    usual = verdict_of("text_over_elsewhere", without_scores(blackout).drop(columns="pixel_change"))
    ours = verdict_of("text_over_elsewhere", text)
    print(
        f"dz on {ours['n']} images: {effect_size(ours):.2f}, and usually {effect_size(usual):.2f}"
    )
    checks.at_least("ratio of effect sizes", effect_size(ours) / effect_size(usual), 2)
    needed = 3 * math.ceil(TTestPower().solve_power(effect_size(usual), alpha=0.05, power=0.8))

    stops = [until_decided(text, random) for _ in range(ORDERS)]
    low, captions, high = np.quantile([3 * stop["stopped_at"] for stop in stops], [0.1, 0.5, 0.9])
    supported = np.mean([stop["verdict"] == SUPPORTED for stop in stops])
    print(f"captions: {captions:.0f} ({low:.0f} to {high:.0f}), and usually {needed}")
    checks.at_least("share of orders that end in supported", supported, 0.8)
    checks.at_most("share of the usual captions", captions / needed, 1 / 3)
    checks.at_least("reads_text on 12 photos", share_supported(label, 12, random), 0.9)
    unscored = verdict_of("reads_text", without_scores(label))
    checks.at_most(f"its p on {unscored['n']} photos, with no scores", unscored["p"], 0.05)

    if args.timed:
        timed = [whole_run(inputs, seed) for seed in range(args.timed)]
        print("whole runs:", ", ".join(f"{made} captions in {s:.0f} s" for s, made in timed))
        seconds, stock = np.median([s for s, _ in timed]), stock_seconds(RunFolder(run), needed)
        print(f"seconds: {seconds:.0f}, and for stock's {needed} captions {stock:.0f}")
        checks.at_most("share of the usual seconds", seconds / stock, 1 / 3)
    checks.finish()


if __name__ == "__main__":
    main()
