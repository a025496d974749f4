"""Which ablations there are, and which is whose control."""

from collections.abc import Callable, Container
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.fills import FILLS, general_fills
from raycap.ablation.names import LABEL, SCRAMBLED, TEXT, WORD, Ablation
from raycap.ablation.regions import REGIONS, Everything, RegionKind
from raycap.ablation.writing import check_word
from raycap.errors import InputError
from raycap.registry import CONTROL_SUFFIX

MAX_KERNEL = 1001
EVERY_CATEGORY = "*"
DEFAULTS = {
    "text": ("text:inpaint", "text:blackout", "text:gaussian", "text:median"),
    "instances": ("background:blackout", "background:median"),
}
DEFAULT_WRITING = Ablation(LABEL, WORD)


def parse_ablation(name: str) -> Ablation:
    try:
        return _checked(Ablation.split(name))
    except InputError as error:
        raise InputError(f"ablation {name!r}: {error}") from None


def _checked(ablation: Ablation) -> Ablation:
    if not ablation.region:
        raise InputError("write it as REGION:FILL, such as text:blackout")
    region, fill, size = REGIONS[ablation.region], FILLS[ablation.fill], ablation.size
    if ablation.writes:
        if ablation.region not in (LABEL, TEXT) or ablation.category:
            raise InputError(f"a word is written on {LABEL} or {TEXT}")
        if size:
            check_word(size)
        return ablation
    own = [name for name, its in FILLS.parts.items() if its.only_on == ablation.region]
    if ablation.fill not in (own or general_fills()):
        raise InputError(f"{ablation.region} takes only {', '.join(own or general_fills())}")
    if bool(ablation.category) != region.takes_category:
        category = "=CATEGORY" if region.takes_category else ""
        raise InputError(f"write {ablation.region}{category}:{ablation.fill}")
    if fill.needs_surroundings and isinstance(region, Everything):
        raise InputError("it leaves no pixel to paint from")
    if size and not fill.takes_size:
        raise InputError(f"{ablation.fill} takes no size")
    if size == "auto" and not region.follows_text:
        raise InputError("auto follows the height of text boxes; give a size in pixels")
    if size in ("", "auto"):
        return ablation
    if not (size.isdecimal() and 3 <= int(size) <= MAX_KERNEL and int(size) % 2):
        raise InputError(f"a size is auto or an odd number from 3 to {MAX_KERNEL}")
    return replace(ablation, size=str(int(size)))


def control_for(ablation: Ablation) -> Ablation | None:
    """A fill's own control is the closer one."""
    if ablation.fill == SCRAMBLED:
        return None
    if fill := getattr(FILLS.parts.get(ablation.fill), "control", None):
        return replace(ablation, fill=fill)
    if region := getattr(REGIONS.parts.get(ablation.region), "control", None):
        return replace(ablation, region=region)
    return None


def control_of(name: str, among: Container[str]) -> str | None:
    """For stored rows, by name."""
    ablation = Ablation.split(name)
    candidates = [
        replace(ablation, fill=ablation.fill + CONTROL_SUFFIX),
        control_for(ablation),
        replace(ablation, region=ablation.region + CONTROL_SUFFIX),
    ]
    return next((found.name for found in candidates if found and found.name in among), None)


def is_control(name: str) -> bool:
    """Whether its rows change nothing under study."""
    ablation = Ablation.split(name)
    if any(part.endswith(CONTROL_SUFFIX) for part in (ablation.region, ablation.fill)):
        return True
    kind = REGIONS.parts.get(ablation.region, RegionKind)
    return ablation.fill == SCRAMBLED or not kind.hides_the_subject


def hides_the_subject(name: str) -> bool:
    """Neither a control nor an edit that adds a word."""
    return not (is_control(name) or Ablation.split(name).writes)


def needs_of(name: str) -> str | None:
    """The annotations that its region is drawn from."""
    return REGIONS.parts.get(Ablation.split(name).region, RegionKind).needs


def where_ablation(rows: pa.Table, holds: Callable[[str], bool]) -> pa.ChunkedArray:
    """By row. `holds` is asked once for each name."""
    names = list(filter(holds, rows["ablation"].unique().to_pylist()))
    return pc.is_in(rows["ablation"], pa.array(names, rows["ablation"].type))
