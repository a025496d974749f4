"""The options of `ground`."""

from raycap.options import REQUIRED, Command, option, positional
from raycap.spec import (
    DetectorSpec,
    DeviceSpec,
    JobSpec,
    Location,
    ModelSpec,
    OptionalText,
    Text,
    Texts,
)


class GroundingSpec(ModelSpec, DetectorSpec):
    model: OptionalText = option(
        None, "SigLIP (the default), a trained region model, or any local captioner.", "ID"
    )
    beams: int | None = option(None, "Default: 3 to describe.", ge=1, le=32)  # type: ignore[assignment]


class GroundSpec(JobSpec, GroundingSpec):
    queries: Location = option(REQUIRED, "A table, refs(...).p, or an Entities folder.", "FILE")
    split: str | None = option(None, "Only this split of them.", "NAME")
    candidates: Text = option("generated", "The boxes to choose from.", "generated|annotated|FILE")
    describe: bool = option(False, "Say what each given box holds.")


class LocateSpec(GroundingSpec, DeviceSpec):
    image: Location = positional("One image file.", "IMAGE", kw_only=False)
    phrase: str = positional("What to find.", "PHRASE", kw_only=False)
    out: Location = option("grounded", "For the picture.", "DIR")


class _Flags(GroundSpec):
    """Find the box that each phrase names. With IMAGE and PHRASE, draw that one answer."""

    spec: Texts = positional("", "[SPEC | IMAGE PHRASE]", default=(), kw_only=False)  # type: ignore[assignment]


COMMANDS = {"ground": Command(_Flags, "ground", None)}
