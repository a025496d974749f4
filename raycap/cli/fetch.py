from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, Text, option

NAMES = "coco2014, coco2017, cocotext; or trainYEAR, valYEAR, annotationsYEAR."


def command(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help=NAMES)],
    out: Annotated[str, option("DIR", "A folder or s3://. Default: data.")] = "data",
    mirror: Annotated[Text, option("URL", "Where else the same zips are served.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download COCO and COCO-Text, resumably. raycap reads the zips as they are."""
    from raycap.cli import printing

    locations = raycap.fetch(names, out, mirror=mirror)
    if as_json:
        printing.as_json(locations)
    else:
        print(*locations, sep="\n")
