"""The options of `explain`."""

from typing import Literal

from raycap.options import Command, option, positional
from raycap.spec import DetectorSpec, DeviceSpec, Location, ModelSpec, PluginSpec


class ExplainSpec(ModelSpec, DetectorSpec, DeviceSpec, PluginSpec):
    """Show which part of an image each word of its caption depends on."""

    image: Location = positional("One image file.", "IMAGE", kw_only=False)
    out: Location = option("explanation", "For the page and the PNG.", "DIR")
    by: Literal["cells", "superpixels", "objects"] = option("cells", "The regions to hide.")
    regions: int = option(25, "About how many.", ge=2, le=1024)
    fill: str = option("blackout", "What hides a region.", "FILL")


COMMANDS = {"explain": Command(ExplainSpec, "explain")}
