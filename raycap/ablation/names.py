"""Ablations by name: `REGION:FILL`, the `noise` control, and `prompt:words`."""

from __future__ import annotations

from dataclasses import dataclass

from raycap.ablation.fills import FILLS, FILTERS
from raycap.errors import InputError, suggest

REGIONS = ("text", "background", "keep", "object", "all", "shifted")
TEXT_REGIONS = ("text", "shifted")
CATEGORY_REGIONS = ("keep", "object")
NEED_TEXT, NEED_OBJECTS = (*TEXT_REGIONS, "prompt"), ("background", *CATEGORY_REGIONS)
MAX_KERNEL = 1001
EVERY_CATEGORY = "*"


@dataclass(frozen=True)
class Ablation:
    region: str
    fill: str
    category: str = ""
    size: str = ""
    """The kernel: '' for the standard one, `auto`, or a number of pixels."""

    @property
    def name(self) -> str:
        if self == NOISE:
            return "noise"
        category = f"={self.category}" if self.category else ""
        return f"{self.region}{category}:{self.fill_name}"

    @property
    def is_on_text(self) -> bool:
        return self.region in TEXT_REGIONS

    @property
    def fill_name(self) -> str:
        return f"{self.fill}={self.size}" if self.size else self.fill

    @classmethod
    def parse(cls, name: str) -> Ablation:
        def refuse(cause: str) -> InputError:
            return InputError(f"ablation {name!r}: {cause}")

        if name.strip().lower() == "noise":
            return NOISE
        if "".join(name.lower().split()) == WORDS_IN_PROMPT.name:
            return WORDS_IN_PROMPT
        if ":" not in name:
            raise refuse("write it as REGION:FILL, such as text:blackout")
        where, _, how = name.lower().rpartition(":")
        region, _, category = (part.strip() for part in where.partition("="))
        fill, _, size = (part.strip() for part in how.partition("="))
        if region not in REGIONS:
            raise refuse(f"unknown region {region!r}; {suggest(region, REGIONS)}")
        if fill not in FILLS:
            raise refuse(f"unknown fill {fill!r}; {suggest(fill, FILLS)}")
        if bool(category) != (region in CATEGORY_REGIONS):
            raise refuse(
                f"write {region}:{fill}" if category else f"write {region}=CATEGORY:{fill}"
            )
        if (region, fill) == ("all", "inpaint"):
            raise refuse("it leaves no pixel to paint from")
        if size and fill not in FILTERS:
            raise refuse(f"{fill} takes no size")
        if size == "auto" and region not in TEXT_REGIONS:
            raise refuse("auto follows the height of text boxes; give a size in pixels")
        if size not in ("", "auto"):
            if not (size.isdecimal() and 3 <= int(size) <= MAX_KERNEL and int(size) % 2):
                raise refuse(f"a size is auto or an odd number from 3 to {MAX_KERNEL}")
            size = str(int(size))
        return cls(region, fill, category, size)


NOISE = Ablation("spot", "nudge")
WORDS_IN_PROMPT = Ablation("prompt", "words")
DEFAULT_FOR_TEXT = ("text:blackout", "text:gaussian", "text:median")
DEFAULT_FOR_MASKS = ("background:blackout", "background:median")
