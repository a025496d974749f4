"""The driver on 100,000 and 1,000,000 tiny images in Parquet, with the trivial captioner."""

import argparse
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure
from raycap.runs.folder import RunFolder
from tests.support.loopback import stay_on_loopback

SHARD, GROUP, DISTINCT = 10_000, 1000, 4999
VOCABULARY = 20_000


def made_up_captions(random, count):
    """Ten words each, as common as words are in real text."""
    return [" ".join(f"w{n}" for n in its) for its in random.zipf(1.3, (count, 10)) % VOCABULARY]


def write_images(folder, count):
    random, pictures = np.random.default_rng(0), []
    for _ in range(DISTINCT):
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(
            file := io.BytesIO(), "PNG"
        )
        pictures.append(file.getvalue())
    folder.mkdir()
    for start in range(0, count, SHARD):
        numbers = range(start, min(count, start + SHARD))
        cells = [{"bytes": pictures[n % DISTINCT], "path": f"{n:09d}.png"} for n in numbers]
        table = pa.table({"image": cells, "caption": made_up_captions(random, len(cells))})
        pq.write_table(table, folder / f"{start // SHARD:05d}.parquet", GROUP)


def study(scratch, count, has_captions):
    """The run's measurements, the seconds to its first stored rows, and those of repeating it."""
    images, out = Path(scratch, f"images-{count}"), Path(scratch, f"run-{count}")
    write_images(images, count)
    command = [sys.executable, "-m", "tests.support.trivial_captioner", "run"]
    command += ["--images", images, "--out", out, "--ablations=all:blackout"]
    command += (
        ["--metrics=cider_diff", "--captions", images] if has_captions else ["--metrics=jaccard"]
    )
    started, run = time.time(), measure(command)
    first = os.path.getmtime(out / "results" / "part-000001.parquet") - started
    assert RunFolder(out).read_json("summary.json")["images"]["total"] == count
    again = measure(command, every=1)
    print(
        f"{count:,} images: {run.seconds:.0f} s, first rows after {first:.0f} s, driver "
        f"{run.driver_gb:.2f} GB and {run.driver_cpu_s:.0f} s of a core; "
        f"again {again.seconds:.0f} s, {again.driver_gb:.2f} GB",
        flush=True,
    )
    compared = measure([*RAYCAP, "compare", out, out], every=1)
    print(f"  comparing it with itself: {compared.seconds:.0f} s, {compared.driver_gb:.2f} GB")
    return run, first, again


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=1_000_000)
    arguments.add_argument("--captions", action="store_true", help="give each image a reference")
    args, checks = arguments.parse_args(), Checks()
    with tempfile.TemporaryDirectory() as scratch:
        stay_on_loopback(scratch)
        (small, *_), (large, first, again) = (
            study(scratch, n, args.captions) for n in (args.images // 10, args.images)
        )
    checks.at_most("first rows stored, s", first, 90)
    checks.at_most("driver's memory, GB", large.driver_gb, 1.5)
    checks.at_most("its growth with ten times the images", large.driver_gb / small.driver_gb, 1.5)
    checks.at_most("repeating the finished run, s", again.seconds, 60)
    checks.finish()


if __name__ == "__main__":
    main()
