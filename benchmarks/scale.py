"""The real graph from S3 to S3 with the trivial captioner, with all of COCO-Text loaded.

Image n is one of the sample's photos under the id of a COCO-Text image, whose real boxes it gets.
Ids past COCO-Text's are unannotated, as they are in train2014. No caption is reused.
"""

import gzip
import json
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path
from statistics import mean

from benchmarks.checks import Checks
from benchmarks.measuring import measure, parser
from benchmarks.seaweed import BUCKET, Seaweed
from raycap import storage
from raycap.datasets.manifest import build_manifest
from raycap.execution.work import decoding, reading
from raycap.runs.folder import RunFolder
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import Plan
from raycap.workflows.study.steps import Ablate, study_steps, study_units
from tests.support.loopback import stay_on_loopback
from tests.support.trivial_captioner import Thumbnails, TrivialEngine

TRAIN2014 = 83_000


def write_inputs(data, store, scratch, count):
    from PIL import Image

    document = json.loads(
        gzip.decompress((data / "coco-text" / "cocotext.v2.json.gz").read_bytes())
    )
    for image in document["imgs"].values():  # the stand-in photos have other sizes
        image.pop("width", None), image.pop("height", None)
    text = Path(scratch, "cocotext.json")
    text.write_text(json.dumps(document))
    ids = [int(image_id) for image_id in document["imgs"]]
    ids += range(10**6, 10**6 + TRAIN2014 - len(ids))
    random.Random(0).shuffle(ids)
    photos = [p for p in sorted(data.glob("coco/images/*")) if Image.open(p).size == (640, 480)]
    names = [f"images/COCO_train2014_{image_id:012d}.jpg" for image_id in ids[:count]]
    store.upload([("cocotext.json", text), *zip(names, cycle(photos))])


def spec_of(count, name):
    locations = {"images": "images", "text": "cocotext.json", "out": f"runs/{name}"}
    locations = {flag: f"s3://{BUCKET}/{key}" for flag, key in locations.items()}
    return RunSpec(**locations, limit=count, metrics="jaccard")


def through_the_graph(count, name):
    """Returns the process's measurements, and images a second from the first packet to the last."""
    spec = spec_of(count, name)
    flags = [f"--{k}={getattr(spec, k)}" for k in ("images", "text", "out", "limit")]
    command = [
        sys.executable,
        "-m",
        "tests.support.trivial_captioner",
        "run",
        *flags,
        "--metrics=jaccard",
    ]
    with tempfile.NamedTemporaryFile("r") as arrivals:
        # Seldom, since reading the processes' memory maps takes time from the graph.
        measured = measure(
            command, every=count / 800, env=os.environ | {"TRIVIAL_ARRIVALS": arrivals.name}
        )
        times, images = zip(*(map(float, line.split()) for line in arrivals), strict=True)
    assert RunFolder(spec.out).read_json("summary.json")["images"]["total"] == count
    rate = sum(images[1:]) / (times[-1] - times[0])
    print(
        f"{name}: {count} images in {measured.seconds:.0f} s, "
        f"{rate:.0f}/s in the graph, driver {measured.driver_gb:.2f} GB",
        flush=True,
    )
    return measured, rate, command


def ablate(units):
    decoding(lambda: Ablate(Thumbnails(), 0))(units)
    return len(units)


def bare_pool_rate(count):
    """The same decoding and ablation, with the files in memory already and the results dropped."""
    spec = spec_of(count, "bare")
    plan = Plan(spec, build_manifest(spec), "")
    engine = TrivialEngine.of()
    units = [u for p in plan.rows for u in study_units(p.image, p.variants, None, engine)]
    work = list(study_steps(spec, engine, None).packets(lambda _: units))
    reading(spec.images)(units)
    with ProcessPoolExecutor() as pool:
        list(pool.map(ablate, work[: os.cpu_count()]))
        started = time.perf_counter()
        return sum(pool.map(ablate, work)) / (time.perf_counter() - started)


def growth_of_workers(measured):
    """Each stage's largest process in the last third of the run, over the first third."""
    samples = [s for _, s in measured.samples if sum("MapWorker" in name for name in s) == 3]
    third = len(samples) // 3
    stages = [name for name in samples[0] if "MapWorker" in name]
    peaks = [
        [max(s.get(n, 0) for s in part) for n in stages]
        for part in (samples[:third], samples[-third:])
    ]
    return max(late / early for early, late in zip(*peaks, strict=True))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--full", action="store_true", help="also run 83,000 images (14 GB)")
    args, checks = arguments.parse_args(), Checks()
    with tempfile.TemporaryDirectory() as scratch:
        stay_on_loopback(scratch)
        with Seaweed(Path(scratch, "store")) as store:
            write_inputs(args.data, store, scratch, 8000)
            # The proxy is kept out of the way except where it adds the delay.
            through_proxy = os.environ["AWS_ENDPOINT_URL"]
            os.environ["AWS_ENDPOINT_URL"] = direct = f"http://127.0.0.1:{store.port}"
            rate = through_the_graph(2000, "small")[1]
            os.environ["AWS_ENDPOINT_URL"], store.proxy.delay = through_proxy, 0.03
            checks.at_least(
                "share kept with 30 ms a request", through_the_graph(2000, "slow")[1] / rate, 0.8
            )
            os.environ["AWS_ENDPOINT_URL"] = direct
            # The peer runs on both sides of it, since a shared machine's speed drifts.
            bare = [bare_pool_rate(2000)]
            largest, medium_rate, command = through_the_graph(8000, "medium")
            bare.append(bare_pool_rate(2000))
            print("bare process pool: {:.0f} and {:.0f} images/s".format(*bare))
            checks.at_least("share of the bare pool's rate", medium_rate / mean(bare), 0.7)
            checks.at_most("time an image, 8,000 over 2,000", rate / medium_rate, 1.2)
            checks.at_most("repeating that finished run, s", measure(command).seconds, 10)
            if args.full:
                write_inputs(args.data, store, scratch, TRAIN2014)
                medium, (largest, _, command) = largest, through_the_graph(TRAIN2014, "full")
                growth = largest.seconds / TRAIN2014 / (medium.seconds / 8000)
                checks.at_most("whole time an image, 83,000 over 8,000", growth, 1.2)
                checks.at_most("repeating that finished run, s", measure(command).seconds, 10)
                report = storage.describe(f"s3://{BUCKET}/runs/full/report.html")
                print(f"report: {report.size / 1e6:.1f} MB")
            checks.at_most("growth of workers' memory", growth_of_workers(largest), 1.25)
            checks.at_most("driver's memory, GB", largest.driver_gb, 2)
    checks.finish()


if __name__ == "__main__":
    main()
