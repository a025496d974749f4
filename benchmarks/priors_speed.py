"""Counting word pairs against nested Python loops, and its growth up to 4 million captions.

Captions are spliced from the halves of two real ones, so pairs keep growing as in real data.
"""

import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import raycap
from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, measure, parser
from raycap.execution.cluster import ray_session
from raycap.words import STOP_WORDS, words

TRAIN2014 = 414_000
LARGE = 10


def write_files(data, folder):
    entries = json.loads((data / "captions" / "captions_val2017.json").read_text())["annotations"]
    flickr = (data / "flickr8k" / "Flickr8k.token.txt").read_text().splitlines()
    real = [e["caption"].split() for e in entries] + [line.split()[1:] for line in flickr]
    starts = [" ".join(caption[: len(caption) // 2]) for caption in real]
    ends = [" ".join(caption[len(caption) // 2 :]) for caption in real]
    draw, files = random.Random(0), [Path(folder, f"{n}.txt") for n in range(LARGE)]
    for file in files:
        halves = zip(
            draw.choices(starts, k=TRAIN2014), draw.choices(ends, k=TRAIN2014), strict=True
        )
        file.write_text("\n".join(map(" ".join, halves)))
    return files


def nested_loops(file):
    together = defaultdict(Counter)
    for line in file.read_text().splitlines():
        terms = set(words(line)) - STOP_WORDS
        for given in terms:
            row = together[given]
            for word in terms:
                row[word] += 1
    return together


def best_of(repeats, work):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def main():
    checks = Checks()
    with tempfile.TemporaryDirectory() as scratch:
        files = write_files(parser(__doc__).parse_args().data, scratch)
        loops, expected = best_of(2, lambda: nested_loops(files[0]))
        in_place = best_of(3, lambda: raycap.count_priors(files[0]))[0]
        with ray_session(None):
            small, priors = best_of(3, lambda: raycap.count_priors(files[0]))
            large = best_of(2, lambda: raycap.count_priors(files))[0]
        whole = measure([*RAYCAP, "priors", *files, "--out", Path(scratch, "priors")], every=0.3)
    print(
        f"{TRAIN2014} captions: loops {loops:.2f} s, in place {in_place:.2f} s, Ray {small:.2f} s"
    )
    print(
        f"{LARGE} times as many: {large:.1f} s; the whole command with --out {whole.seconds:.1f} s"
    )
    wrong = sum(
        priors.together("toilet")[w] != n for w, n in expected["toilet"].items() if w != "toilet"
    )
    checks.at_most("counts that differ", wrong, 0)
    checks.at_least("speed-up in place", loops / in_place, 5)
    checks.at_least("speed-up on Ray", loops / small, 5)
    checks.at_most("growth in time", large / small, LARGE)
    checks.at_most("driver's memory, GB", whole.driver_gb, 1)
    checks.finish()


if __name__ == "__main__":
    main()
