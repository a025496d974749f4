"""`raycap demo`: the real study on a dataset that needs no download."""

from typing import Any

from raycap.errors import InputError
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult
from raycap.workflows.study.api import run
from raycap.workflows.study.demo_photos import write_demo_dataset
from raycap.workflows.study.options import DemoSpec

DATA = "demo-data"
# Few, and with no `noise`, so that the answer comes in about a minute.
ABLATIONS = ("label:word", "label:scrambled", "text:inpaint", "shifted:inpaint")


@takes(DemoSpec)
def demo(spec: DemoSpec) -> RunResult:
    """Runs the real study on eleven photos, to see whether the default model reads."""
    folder = RunFolder(spec.out)
    if (record := folder.record()) is None:
        folder.refuse_foreign_files()
    elif record["spec"].get("images") != folder.path(DATA, "images") or (
        record["ablations"] != list(ABLATIONS)
    ):
        raise InputError(f"{folder.location} holds a different run; choose a new --out")
    options: dict[str, Any] = write_demo_dataset(folder.path(DATA), is_ours=record is not None)
    return run(out=folder.location, ablations=ABLATIONS, controls=False, **options)
