"""`raycap demo`: the real study on a dataset that needs no download."""

from __future__ import annotations

import os

from raycap.datasets.demo_photos import write_demo_dataset
from raycap.errors import InputError
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.study import run
from raycap.runs.folder import RunFolder
from raycap.storage.outputs import output_folder

DATA = "demo-data"


def demo(out: str | os.PathLike[str] = "raycap-demo") -> RunResult:
    folder = RunFolder(output_folder(out))
    if (record := folder.record()) is None:
        folder.refuse_foreign_files()
    elif record["spec"].get("images") != folder.path(DATA, "images"):
        raise InputError(f"{folder.location} holds a different run; choose a new --out")
    options = write_demo_dataset(folder.path(DATA), is_ours=record is not None)
    return run(out=folder.location, **options)
