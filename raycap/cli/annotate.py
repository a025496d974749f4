from typing import Annotated, Any

import raycap
from raycap.cli.options import (
    AsJson,
    Detector,
    Spec,
    Text,
    checked,
    compute_options,
    job_options,
    option,
    taking,
)


@taking(job_options, compute_options)
def command(
    spec: Spec = None,
    only: Annotated[Text, option("text|objects", "Default: both.")] = None,
    detector: Detector = None,
    threshold: Annotated[
        float | None, option("P", "An object's least score. Default: 0.7.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find text and objects, and write them as cocotext.json and instances.json."""
    from raycap.cli import printing

    def show(found: dict[str, Any]) -> None:
        printing.errors(found, "images")
        for problem, count in found["input_problems"].items():
            print(f"{problem}: {count:,}")
        for made in found["model_labelled"].values():
            counts = (
                f"{made['regions']:,} model-labelled {made['shape']} on {made['images']:,} images"
            )
            printing.line(f"{made['file']}: {counts}")

    options |= {"only": only, "detector": detector, "threshold": threshold}
    settings = checked("AnnotateSpec", spec, options)
    printing.job_result(lambda: raycap.annotate(settings), show, as_json, page=False)
