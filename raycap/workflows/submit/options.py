"""The options of `submit`."""

from collections.abc import Callable
from typing import Any

from raycap.options import REQUIRED, Command, option
from raycap.spec import Location
from raycap.workflows.regression.options import SweepSpec


class SubmitSpec(SweepSpec):
    """Send a job and this copy of raycap to a Ray cluster, and end with the job's exit status."""

    WRITES_OUT = False

    out: Location = option(REQUIRED, "Where the job stores its results.", "DIR")
    address: str | None = option(None, "The cluster's dashboard, http://HOST:8265.", "URL")
    detach: bool = option(False, "Print the job's id and leave.", key=False)
    accept: bool = option(False, "As for `nightly`.", key=False)
    on_log: Callable[[str], Any] | None = option(
        None, "Is given the job's log. Default: stdout.", flag=False, key=False
    )


COMMANDS = {"submit": Command(SubmitSpec, "submit", None, has_json=False)}
