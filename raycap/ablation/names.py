"""An ablation's name: `REGION[=CATEGORY]:FILL[=SIZE]`, or `noise`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Ablation:
    region: str
    fill: str
    category: str = ""
    size: str = ""
    """The kernel: '' for the standard one, `auto`, or a number of pixels. Or the word to write."""

    @property
    def name(self) -> str:
        if self == NOISE:
            return "noise"
        category = f"={self.category}" if self.category else ""
        return f"{self.region}{category}:{self.fill_name}"

    @property
    def fill_name(self) -> str:
        return f"{self.fill}={self.size}" if self.size else self.fill

    @property
    def is_cue(self) -> bool:
        """Whether it blacks out one category, or all but that."""
        return self.region in (KEEP, OBJECT) and bool(self.category) and self.fill == BLACKOUT

    @property
    def writes(self) -> bool:
        return self.fill in (WORD, SCRAMBLED)

    @classmethod
    def split(cls, name: str) -> Ablation:
        """Checks nothing, since a stored row may be a plug-in's, or from anyone's pairs."""
        if name.strip().lower() == "noise":
            return NOISE
        where, _, how = name.lower().rpartition(":")
        region, _, category = (part.strip() for part in where.partition("="))
        fill, _, size = (part.strip() for part in how.partition("="))
        return cls(region, fill, category, size.upper() if fill in (WORD, SCRAMBLED) else size)


NOISE = Ablation("spot", "nudge")
WORDS_IN_PROMPT = Ablation("prompt", "words")
KEEP, OBJECT, BLACKOUT = "keep", "object", "blackout"
TEXT, LABEL, WORD, SCRAMBLED = "text", "label", "word", "scrambled"
