"""The options of `compare`, `sweep` and `nightly`."""

import os
from typing import Annotated, Any

from raycap.options import REQUIRED, Command, Invalid, Options, Parsed, option, positional
from raycap.settings import DEFAULT_MODEL
from raycap.spec import Gate, Location, Locations, Models, OptionalLocation, Prompts, each
from raycap.workflows.study.options import RunSpec


def _gates(source: Any) -> tuple[Gate, ...]:
    """From a job spec, or from a list of gates."""
    if isinstance(source, str | os.PathLike):
        from raycap.spec_file import read_spec_file

        source = read_spec_file(os.fspath(source)).get("gates")
    elif isinstance(source, RunSpec):
        source = source.gates
    if not source:
        raise Invalid("`gates` is missing")
    return each(Gate.section)(source)


class CompareSpec(Options):
    """Set runs side by side, paired by image. Exits with 1 if a gate trips."""

    base: Location = positional("The run to measure against.", "BASE", kw_only=False)
    new: Location = positional("The run to judge.", "NEW", kw_only=False)
    more: Locations = positional("More runs, for one table.", "[RUN...]", default=(), kw_only=False)
    gates: Annotated[Parsed[tuple[Gate, ...] | None, Any], _gates] = option(
        None, "A job spec with `gates:`. Default: the standard ones.", "FILE", flag="--spec"
    )
    out: OptionalLocation = option(None, "For the report. Default: NEW/comparisons/BASE.", "DIR")


class NightlySpec(RunSpec):
    """Evaluate the model as it is now. Exits with 1 if it has become worse."""

    out: Location = option(REQUIRED, "Where the history and the dated runs are kept.", "DIR")
    accept: bool = option(False, "Make tonight the anchor, whatever the gates say.", key=False)


class SweepSpec(RunSpec):
    """Run one study for each model and prompt, and set them in one table."""

    model: Models = option(DEFAULT_MODEL, "As for `run`. Repeat it for each model.", "ID")
    prompt: Prompts = option((), "What each is asked. It may be repeated.", "S")  # type: ignore[assignment]
    out: Location = option(REQUIRED, "For `runs/NAME` and the table.", "DIR")


COMMANDS = {
    "sweep": Command(SweepSpec, "sweep", None),
    "compare": Command(CompareSpec, "compare", None),
    "nightly": Command(NightlySpec, "nightly", None),
}
