"""The options of `fetch`."""

from raycap.options import Command, Options, option, positional
from raycap.spec import Location, Texts


class FetchSpec(Options):
    """Download COCO and COCO-Text, resumably. raycap reads the zips as they are."""

    names: Texts = positional(
        "coco2014, coco2017, cocotext; or trainYEAR, valYEAR, annotationsYEAR.",
        "NAME...",
        kw_only=False,
    )
    out: Location = positional(
        "A folder or s3://.", "DIR", default="data", kw_only=False, flag=True
    )
    mirror: str | None = option(None, "Where else the same zips are served.", "URL")


COMMANDS = {"fetch": Command(FetchSpec, "fetch")}
