from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import (
    AsJson,
    Detector,
    Device,
    Number,
    Text,
    checked,
    local_model_options,
    option,
    taking,
)


@taking(local_model_options)
def command(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="One image file.")],
    out: Annotated[Text, option("DIR", "For the page and the PNG. Default: explanation.")] = None,
    by: Annotated[Text, option("cells|superpixels|objects", "Default: cells.")] = None,
    regions: Annotated[Number, option("N", "About how many. Default: 25.")] = None,
    fill: Annotated[Text, option("FILL", "What hides a region. Default: blackout.")] = None,
    detector: Detector = None,
    device: Device = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show which part of an image each word of its caption depends on."""
    from raycap.cli import printing

    options |= {"out": out, "by": by, "regions": regions, "fill": fill}
    options |= {"detector": detector, "device": device}
    checked("ExplainSpec", None, options | {"image": image})
    found = raycap.explain(image, **options)
    if as_json:
        printing.as_json(found)
        return
    printing.line(found["caption"])
    hottest = ((w["word"], *max(w["drops"].items(), key=lambda d: d[1])) for w in found["words"])
    rows = [
        [word, place if drop > 0 else "nothing", f"{drop:z.2f}"] for word, place, drop in hottest
    ]
    printing.table(["word", "depends most on", "drop, nats"], rows, text_columns=2)
    printing.line(f"Page: {found['page']}")
    printing.line(f"PNG: {found['png']}")
