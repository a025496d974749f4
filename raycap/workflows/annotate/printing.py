"""What `annotate` prints."""

from typing import Any

from raycap.report import terminal


def show(found: dict[str, Any]) -> None:
    terminal.errors(found, "images")
    for problem, count in found["input_problems"].items():
        print(f"{problem}: {count:,}")
    for made in found["model_labelled"].values():
        counts = f"{made['regions']:,} model-labelled {made['shape']} on {made['images']:,} images"
        terminal.line(f"{made['file']}: {counts}")
