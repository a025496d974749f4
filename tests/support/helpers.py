import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from raycap import storage
from raycap.workflows.study.api import run_study
from raycap.workflows.study.options import RunSpec
from tests.support.loopback import PATIENCE_S, REPOSITORY
from tests.support.trivial_captioner import TrivialEngine

WIDTH, HEIGHT = 96, 64
SECRET = "hunter2"


def photo(seed, width=WIDTH, height=HEIGHT):
    """Smooth colours with grain, so that every fill changes it."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 200, (4, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return smooth + random.integers(0, 50, smooth.shape, np.uint8)


def encoded(image, kind="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def documents(count):
    """Odd images have text, which the captions of every fourth mention. All hold a toilet."""
    ids = range(1, count + 1)
    images = [
        {"id": i, "file_name": f"{i:012d}.png", "width": WIDTH, "height": HEIGHT} for i in ids
    ]
    box = {"bbox": [10, 8, 20, 10], "legibility": "legible", "utf8_string": "Exit"}
    mask = {"category_id": 70, "segmentation": [[40, 20, 80, 20, 80, 60, 40, 60]]}
    categories = [{"id": 70, "name": "toilet"}, {"id": 81, "name": "sink"}]
    said = ["A white toilet next to a sink.", "A toilet under an exit sign."]
    return {
        "text": {
            "imgs": {str(image["id"]): dict(image) for image in images},
            "anns": {str(i): {"image_id": i, **box} for i in ids if i % 2},
        },
        "instances": {
            "images": images,
            "categories": categories,
            "annotations": [{"image_id": i, **mask} for i in ids],
        },
        "captions": {
            "images": images,
            "annotations": [{"image_id": i, "caption": said[i % 4 == 1]} for i in ids],
        },
    }


def write_dataset(folder, count=4, edit=lambda documents: None):
    """Returns the options of a run over it."""
    options = {"images": f"{folder}/images", "out": f"{folder}/run", "metrics": "jaccard"}
    for i in range(1, count + 1):
        location = f"{folder}/images/{i:012d}.png"
        if storage.read_if_present(location) is None:
            storage.write(location, encoded(photo(i)))
    edit(found := documents(count))
    for kind, document in found.items():
        options[kind] = f"{folder}/{kind}.json"
        storage.write(options[kind], json.dumps(document).encode())
    return options


def run_trivial(options, engine=None, **more):
    spec = RunSpec(**(options | more))
    return run_study(spec, TrivialEngine.of(spec.caption_settings, **(engine or {})))


def in_order(rows):
    return rows.sort_values(["image_id", "ablation"], ignore_index=True)


def stored_rows(out):
    return in_order(pd.read_parquet(f"{out}/results"))


def assert_same_rows(one, other):
    """Keys are left out: they hold each file's modification time."""
    pd.testing.assert_frame_equal(*(in_order(rows).drop(columns="key") for rows in (one, other)))


def flags(options):
    return [
        part
        for name, value in options.items()
        for part in (f"--{name.replace('_', '-')}", str(value))
    ]


def cli(*arguments, module="raycap"):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)


def turned(pixels, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return encoded(pixels, exif=exif)


def documented_plugin(folder):
    """Saves the manual's example, and returns its path and the flags that the manual gives."""
    page = (REPOSITORY / "docs/plugins.md").read_text()
    code, command = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    assert len(code.splitlines()) < 30
    (path := Path(folder, "mine.py")).write_text(code)
    return path, re.search(r"--ablations (\S+)", command)[1]
