"""Gates: which apply, which trip, and what those that do not trip could have seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scipy import special

from raycap.errors import InputError, suggest
from raycap.schema import PASSED, TRIPPED, UNDECIDED
from raycap.spec import Gate
from raycap.stats import MIN_IMAGES, Z, round_up
from raycap.workflows.regression.analysis.measures import Measure

DEFAULT_GATES = (
    Gate(metric="cider", tolerance=0.02),
    Gate(metric="belonging", tolerance=0.3),
    Gate(metric="chair_sentence", tolerance=0.02),
    Gate(metric="empty", tolerance=0.01),
    Gate(metric="duplicate", tolerance=0.05),
    Gate(metric="repetition", tolerance=0.02),
    Gate(metric="truncated", tolerance=0.05),
)
NEEDS = {
    **dict.fromkeys(("cider", "bleu_4", "rouge_l"), "reference captions (--captions)"),
    **dict.fromkeys(
        ("chair_sentence", "chair_mention", "object_recall"), "--instances, and English captions"
    ),
    **dict.fromkeys(("reads_text", "believes_text"), "label:word, with its control"),
    "prior_reliance": "keep=*:blackout, object=*:blackout, and priors or references",
    "truncated": "a model that says when it is cut off, which a class and imported pairs do not",
    "belonging": "base captions that differ from image to image",
}
FALSE_ALARMS = 0.01
"""How often chance may trip anything, over all the gates and baselines of one verdict."""
WELL_PAST = 3
"""A loss of this many tolerances must be ruled out, or the gate is undecided."""
# In standard errors: a 95% chance to see a loss, and a tolerance that chance all but never exceeds.
POWER, OUT_OF_REACH = 1.645, 3.5


@dataclass(frozen=True)
class Change:
    """Of one measure, from the base to the new run."""

    n: int
    base: float | None
    new: float | None
    error: float | None
    """The standard error of the difference. None with too few images."""
    counted: float | None = None
    """The part of the difference that is a plain count, and no matter of chance."""
    is_same: bool = False
    """Whether every image has the same caption and the same value in both."""


def choose_gates(
    asked: Sequence[Gate] | None, measures: Mapping[str, Measure]
) -> tuple[list[Gate], dict[str, str]]:
    """Those that can trip, each with its direction; and for the others, why they cannot."""
    usable, unusable = [], {}
    for gate in DEFAULT_GATES if asked is None else asked:
        if (measure := measures.get(name := gate.metric)) is None:
            cause = f"it needs {NEEDS[name]}" if name in NEEDS else suggest(name, measures)
            unusable[name] = f"the inputs do not give this metric; {cause}" if asked else cause
        elif measure.size < MIN_IMAGES and measure.counted is None:
            unusable[name] = f"{measure.size} images bear on it, and an interval needs {MIN_IMAGES}"
        elif not (direction := gate.direction or measure.better):
            unusable[name] = "give its `direction`: higher, lower or same"
        else:
            usable.append(gate.updated(direction=direction))
    return usable, unusable


def refuse_unusable(asked: Sequence[Gate] | None, unusable: Mapping[str, str]) -> None:
    """A default gate that cannot trip is only listed."""
    for name, cause in unusable.items() if asked else ():
        raise InputError(f"gate {name}: {cause}")


def judge(
    gates: Sequence[Gate], changes: Mapping[str, Change], baselines: int = 1
) -> list[dict[str, Any]]:
    """`baselines` is the number of comparisons that the verdict rests on."""
    needs = [_need(gate, changes[gate.metric]) for gate in gates]
    total = sum(
        need * (2 if gate.direction == "same" else 1)
        for gate, need in zip(gates, needs, strict=True)
        if gate.tolerance < OUT_OF_REACH * (changes[gate.metric].error or 0)
    )
    levels = (FALSE_ALARMS * need / max(total, need) / baselines for need in needs)
    return [
        gate.as_json() | _judged(gate, changes[gate.metric], level)
        for gate, level in zip(gates, levels, strict=True)
    ]


def _need(gate: Gate, change: Change) -> float:
    """Its weight in the allowance for false alarms. A precise gate needs little of it."""
    if not change.error or change.error >= gate.tolerance:
        return 1
    return max(change.error / gate.tolerance, 1 / OUT_OF_REACH) ** 2


def _judged(gate: Gate, change: Change, level: float) -> dict[str, Any]:
    if change.new is None and change.base is not None:
        return _state(TRIPPED, reason=f"{gate.metric} can no longer be computed")
    if change.new is None or change.base is None:
        return _state(UNDECIDED)
    difference = change.new - change.base
    loss = _loss(gate, difference)
    error = math.inf if change.error is None else change.error
    critical = -float(special.stdtrit(max(1, change.n - 1), level))
    is_counted = change.counted is not None and _loss(gate, change.counted) > gate.tolerance
    if loss > gate.tolerance and (is_counted or loss > critical * error):
        reason = (
            f"{gate.metric} {'fell' if difference < 0 else 'rose'} from {change.base:.3f} to "
            f"{change.new:.3f} on {change.n:,} images (tolerance {gate.tolerance:g})"
        )
        return _state(TRIPPED, reason=reason)
    if change.is_same or gate.metric == "empty":
        return _state(PASSED, detectable=gate.tolerance)
    if change.error is None:
        return _state(UNDECIDED, images_needed=MIN_IMAGES)

    # With no difference seen in n images, a few in n may still differ.
    error = error or 1 / change.n
    detectable = max(gate.tolerance, critical * error) + POWER * error
    margin = WELL_PAST * gate.tolerance
    if loss + Z * error <= margin:
        return _state(PASSED, detectable=detectable)
    # The error at which a loss like this one would be ruled harmless, or would trip.
    enough = max((margin - max(0, loss)) / Z, loss / critical if loss > gate.tolerance else 0)
    growth = (error / enough) ** (2 if change.error else 1) if enough > 0 else None
    return _state(UNDECIDED, detectable, growth and round_up(change.n * growth))


def _loss(gate: Gate, difference: float) -> float:
    """Rounded, so that one image in a hundred is not over a tolerance of 0.01."""
    if gate.direction == "same":
        return round(abs(difference), 9)
    return round(-difference if gate.direction == "higher" else difference, 9)


def _state(
    state: str,
    detectable: float | None = None,
    images_needed: float | None = None,
    reason: str | None = None,
) -> dict[str, Any]:
    found = {"state": state, "tripped": state == TRIPPED, "reason": reason}
    return found | {"detectable": detectable, "images_needed": images_needed}
