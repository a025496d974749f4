"""A claim with its evidence, and the rule that turns it into a verdict."""

import math
from dataclasses import dataclass, field
from typing import Any

from scipy import special

from raycap.stats import MIN_IMAGES, Estimate, round_up

ALPHA = 0.05
MARGIN = 0.02
JACCARD_LOST = "extra Jaccard lost"
# Where no image of so many shows any difference, fewer than 5% of all images do.
MIN_ALIKE = 60
POWER = 0.8416  # in standard errors, for four chances in five

SUPPORTED, CONTRADICTED = "supported", "contradicted"
NO_EFFECT, TOO_LITTLE = "no meaningful effect", "too little data"


@dataclass
class Hypothesis:
    claim: str
    comparison: str
    effect: Estimate
    """Positive where the claim holds."""
    enough: bool
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    measure: str = JACCARD_LOST
    margin: float = MARGIN
    """The largest effect that is not meaningful."""
    bound: float = math.inf
    """The largest that there can be."""
    ablations: tuple[str, ...] = ()
    """Those that it rests on. Empty if that is not known."""
    groups: tuple[str, ...] = ()
    """The only ones whose images it takes, if it does not take all."""


def decide(hypothesis: Hypothesis, is_significant: bool, floor: float, level: float) -> str:
    effect = hypothesis.effect
    low, high = effect.interval(level)
    if not hypothesis.enough or effect.value is None or low is None or high is None:
        return TOO_LITTLE
    if max(-low, high) <= max(hypothesis.margin, floor, 1e-9):
        return NO_EFFECT if high - low > 1e-9 or effect.n >= MIN_ALIKE else TOO_LITTLE
    if is_significant and abs(effect.value) > floor:
        return SUPPORTED if effect.value > 0 else CONTRADICTED
    return TOO_LITTLE


def images_needed(hypothesis: Hypothesis, margin: float, level: float) -> int:
    """About how many would decide it either way, if the effect is what it seems to be."""
    effect, least = hypothesis.effect, max(MIN_IMAGES, hypothesis.effect.n + 1)
    if sides := hypothesis.details.get("images"):  # the smaller side must reach the minimum
        least = max(least, math.ceil(effect.n * MIN_IMAGES / max(1, min(sides.values()))))
    if effect.value is None or effect.error is None:
        return max(least, 2 * effect.n)
    if not (size := abs(effect.value)) and not effect.error:
        return max(least, MIN_ALIKE)
    reach = (POWER - float(special.ndtri(level / 2))) * effect.error
    if not (room := max(size, margin - size)):
        return round_up(4 * least)
    return max(least, round_up(effect.n * (reach / room) ** 2))


def as_verdict(
    name: str,
    hypothesis: Hypothesis,
    p: float | None,
    floor: float | None,
    level: float = ALPHA,
) -> dict[str, Any]:
    """`p` is after any correction. The interval misses with the probability `level`."""
    effect, notes, bound = hypothesis.effect, list(hypothesis.notes), hypothesis.bound
    floor = floor if hypothesis.measure == JACCARD_LOST else None
    margin = max(hypothesis.margin, floor or 0)
    verdict = decide(hypothesis, p is not None and p < ALPHA, floor or 0, level)
    low, high = (end and min(bound, max(-bound, end)) for end in effect.interval(level))
    if not effect.n:
        notes.append("This run has no images for that comparison.")
    elif not hypothesis.enough:
        notes.append(f"A verdict needs {MIN_IMAGES} images on each side.")
    elif floor and abs(effect.value or 0) <= floor:
        notes.append(f"The effect is inside the noise floor of {floor:.3f}.")
    elif verdict == TOO_LITTLE and p is not None and low and high and low * high > 0:
        notes.append(f"Its interval excludes zero, but p is {p:.2f} allowing for all verdicts.")
    needed = None
    if verdict == TOO_LITTLE:
        # The correction that its p got is the one that a larger run would get.
        strictness = min(1, effect.p / p) if p and effect.p else 1
        needed = images_needed(hypothesis, margin, min(level, ALPHA * strictness))
        if effect.n:
            notes.append(f"About {needed:,} such images would decide it.")
    return {
        "name": name,
        "claim": hypothesis.claim,
        "verdict": verdict,
        "comparison": hypothesis.comparison,
        "measure": hypothesis.measure,
        "ablations": list(hypothesis.ablations),
        "n": effect.n,
        "effect": effect.value,
        "low": low,
        "high": high,
        "p": effect.p,
        "p_adjusted": p,
        "null": 0,
        "margin": margin,
        "noise_floor": floor,
        "images_needed": needed,
        "notes": notes,
        **hypothesis.details,
    }
