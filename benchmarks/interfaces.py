"""Every command and its Python function, on a small input and on one ten times as large.

The function is timed in a process that has imported it, so the gap between the two is start-up.
The photos are VIST's and the captions Flickr8k's. `serve` has a benchmark of its own, and `submit`
adds only a cluster's start to `run`.
"""

import json
import os
import subprocess
import tempfile
import time
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import pandas as pd

import raycap
from benchmarks.checks import Checks
from benchmarks.measuring import RAYCAP, parser
from tests.support.endpoint_server import Quiet, serving
from tests.support.loopback import stay_on_loopback

USAGE = ["--help", "run --help", "run --nonsense", "run --out x", "train captioner --epochs 0"]


class Inputs:
    def __init__(self, data, folder, scale, mirror):
        self.folder, self.scale, self.flickr = folder, scale, data / "flickr8k"
        (images := folder / "images").mkdir(parents=True)
        photos = sorted((data / "vist/images").iterdir())[:scale]
        for photo in photos:
            (images / photo.name).symlink_to(photo)
        self.images, self.photo, self.mirror = images, photos[0], mirror
        said = defaultdict(list)
        for line in (self.flickr / "Flickr8k.token.txt").read_text().splitlines():
            said[line.partition("#")[0]].append(line.partition("\t")[2])
        some = list(said.items())[: 500 * scale]
        self.references = self.table(
            "references", "file_name caption", [(n, c) for n, its in some for c in its[2:]]
        )
        self.results = self.table("results", "file_name caption", [(n, its[0]) for n, its in some])
        self.pairs = self.table(
            "pairs", "file_name original ablated", [(n, *its[:2]) for n, its in some]
        )
        boxes = [
            (photo.name, "a person", str([20 * n, 30, 90, 90]))
            for photo in photos
            for n in range(5)
        ]
        self.queries = self.table("queries", "file_name query bbox", boxes)
        self.stories = folder / "stories.json"
        self.stories.write_text(
            json.dumps([{"story_id": 1, "images": [photo.name for photo in photos]}])
        )
        self.scored = raycap.score(self.pairs, folder / "scored", metrics="jaccard").out

    def table(self, name, columns, rows):
        pd.DataFrame(rows, columns=columns.split()).to_csv(
            path := self.folder / f"{name}.csv", index=False
        )
        return path


def cases(given):
    """By command: the small size, the function, its arguments and its options."""
    images, scale = {"images": given.images}, given.scale
    study = images | {"ablations": "all:blackout,all:median", "controls": False}
    lesson = {
        "images": given.flickr / "images-test.tar",
        "captions": given.flickr / "Flickr8k.token.txt",
    }
    night = lesson | {"limit": 10 * scale, "ablations": "noise", "model": f"{__file__}:Digest"}
    return {
        "eval": ("500 results", "evaluate", [given.results], {"captions": given.references}),
        "priors": ("1,500 captions", "companions", [[given.references]], {"given": "dog"}),
        "score": ("500 pairs", "score", [given.pairs], {"out": ...}),
        "report": ("500 pairs", "write_report", [given.scored], {}),
        "compare": ("500 images", "compare", [given.scored, given.scored], {"out": ...}),
        "fetch": (
            "10 MB",
            "fetch",
            [["cocotext"]],
            {"out": ..., "mirror": f"{given.mirror}/{scale}"},
        ),
        "run": ("1 image, 3 captions", "run", [], study | {"out": ...}),
        "nightly": ("10 images, no model", "nightly", [], night | {"out": ...}),
        "annotate": ("1 image", "annotate", [], images | {"out": ...}),
        "explain": ("2 regions", "explain", [given.photo], {"regions": 2 * scale, "out": ...}),
        "ground": (
            "1 image, 5 boxes",
            "ground",
            [],
            images | {"queries": given.queries, "candidates": "annotated", "out": ...},
        ),
        "story": (
            "1 photo",
            "story",
            [],
            images
            | {"stories": given.stories, "strategies": "grounded", "probes": "none", "out": ...},
        ),
        "train captioner": (
            "30 images, 1 epoch",
            "train_captioner",
            [],
            lesson | {"limit": 30 * scale, "epochs": 1, "out": ...},
        ),
    }


class Digest:
    """Its captions differ from image to image, or the night would fail as unhealthy."""

    def caption(self, images, prompt):
        return [f"photo {zlib.crc32(image.tobytes())}" for image in images]


class Zips(Quiet):
    def do_GET(self):
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("a", bytes(int(self.path.split("/")[1]) * 10**7))
            file.seek(0)
            self.answer(200, file.read())


def command_seconds(arguments, status=0):
    started = time.perf_counter()
    done = subprocess.run(
        [*RAYCAP, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert status is None or done.returncode == status, done.stderr
    return time.perf_counter() - started


def both_ways(command, function, arguments, options, scratch):
    def placed():
        return {
            k: Path(scratch, os.urandom(6).hex()) if v is ... else v for k, v in options.items()
        }

    flags = [f"--no-{k}" if v is False else f"--{k}={v}" for k, v in placed().items()]
    flat = [part for one in arguments for part in (one if isinstance(one, list) else [one])]
    as_command, call = command_seconds([*command.split(), *flat, *flags]), getattr(raycap, function)
    started = time.perf_counter()
    call(*arguments, **placed())
    return as_command, time.perf_counter() - started


def main():
    arguments = parser(__doc__)
    arguments.add_argument("commands", nargs="*")
    args, checks = arguments.parse_args(), Checks()
    with tempfile.TemporaryDirectory() as scratch, serving(Zips) as mirror:
        stay_on_loopback(scratch)
        for line in USAGE:
            checks.at_most(
                f"seconds for `{line}`",
                min(command_seconds(line.split(), None) for _ in range(3)),
                0.5,
            )
        small, large = (
            cases(Inputs(args.data.resolve(), Path(scratch, str(n)), n, mirror.url))
            for n in (1, 10)
        )
        print("| Command | Small input | Command | Function | Ten times: command | Function |")
        for name in args.commands or small:
            times = [
                s for case in (small, large) for s in both_ways(name, *case[name][1:], scratch)
            ]
            print(f"| `{name}` | {small[name][0]} |", *(f"{s:.1f} s |" for s in times), flush=True)
    checks.finish()


if __name__ == "__main__":
    main()
