"""The options of `annotate`."""

from typing import Literal

from raycap.options import Command, option
from raycap.settings import CONFIDENT
from raycap.spec import DetectorSpec, JobSpec


class AnnotateSpec(JobSpec, DetectorSpec):
    """Find text and objects, and write them as cocotext.json and instances.json."""

    only: Literal["text", "objects"] | None = option(None, "Default: both.")
    threshold: float = option(CONFIDENT, "An object's least score.", "P", gt=0, lt=1)


COMMANDS = {"annotate": Command(AnnotateSpec, "annotate")}
