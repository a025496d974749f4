"""The registry of verdicts: hypotheses, each answered in words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from raycap.registry import Decorator, Registry
from raycap.stats import (
    MIN_IMAGES,
    Estimate,
    from_standard_error,
    holm,
    mean_with_t_interval,
    number,
)
from raycap.workflows.study.analysis.effects import paired

ALPHA = 0.05
MARGIN = 0.02
# Images of the smaller group in each stratum of area, and the most strata.
PER_STRATUM, MAX_STRATA = 8, 100
JACCARD_LOST = "extra Jaccard lost"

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


def decide(effect: Estimate, p: float | None, enough: bool, margin: float, floor: float) -> str:
    if not enough or p is None or effect.value is None or effect.low is None or effect.high is None:
        return TOO_LITTLE
    # With no difference seen in n images, up to 3/n of all images may still differ.
    unseen = 3 / effect.n if effect.low == effect.high else 0
    if max(-effect.low, effect.high, unseen) <= max(margin, floor):
        return NO_EFFECT
    if p < ALPHA and abs(effect.value) > floor:
        return SUPPORTED if effect.value > 0 else CONTRADICTED
    return TOO_LITTLE


def as_verdict(
    name: str, hypothesis: Hypothesis, p: float | None, floor: float | None
) -> dict[str, Any]:
    effect, notes, margin = hypothesis.effect, list(hypothesis.notes), hypothesis.margin
    floor = floor if hypothesis.measure == JACCARD_LOST else None
    if not effect.n:
        notes.append("This run has no images for that comparison.")
    elif not hypothesis.enough:
        notes.append(f"A verdict needs {MIN_IMAGES} images on each side.")
    elif floor and abs(effect.value or 0) <= floor:
        notes.append(f"The effect is inside the noise floor of {floor:.3f}.")
    elif effect.p is not None and p is not None and effect.p < ALPHA <= p:
        notes.append(f"Its interval excludes zero, but p is {p:.2f} after Holm's correction.")
    return {
        "name": name,
        "claim": hypothesis.claim,
        "verdict": decide(effect, p, hypothesis.enough, margin, floor or 0),
        "comparison": hypothesis.comparison,
        "measure": hypothesis.measure,
        "n": effect.n,
        "effect": effect.value,
        "low": effect.low,
        "high": effect.high,
        "p": effect.p,
        "p_adjusted": p,
        "null": 0,
        "margin": max(margin, floor or 0),
        "noise_floor": floor,
        "notes": notes,
        **hypothesis.details,
    }


VERDICTS = Registry[Callable[[pd.DataFrame], Hypothesis | None]]("verdict", __name__)


def register_verdict(name: str, claim: str = "", margin: float = MARGIN) -> Decorator:
    """For `f(rows)`, which gives one number for each image, positive where the claim holds.

    It may give a whole Hypothesis instead, or None where the run does not bear on it.
    """

    def register(code: Any) -> Any:
        def hypothesis(rows: pd.DataFrame) -> Hypothesis | None:
            with VERDICTS.calling(name):
                found = code(rows.copy() if name in VERDICTS.origins else rows)
                if found is None or isinstance(found, Hypothesis):
                    return found
                effects, images = np.asarray(found, float), rows["image_id"].nunique()
                if effects.ndim != 1 or len(effects) > images or np.isinf(effects).any():
                    raise ValueError("it must return at most one finite number for each image")
            effect = mean_with_t_interval(effects[~np.isnan(effects)])
            enough = effect.n >= MIN_IMAGES
            return Hypothesis(claim or name, "Over images", effect, enough, [], {}, "mean", margin)

        VERDICTS.add(name, hypothesis, code)
        return code

    return register


def verdicts(rows: pd.DataFrame, noise_floor: float | None) -> list[dict[str, Any]]:
    found = {name: its for name, test in VERDICTS.parts.items() if (its := test(rows))}
    tested = {name: h.effect.p for name, h in found.items() if h.enough and h.effect.p is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [as_verdict(name, h, adjusted.get(name), noise_floor) for name, h in found.items()]


def _disturbs_more(rows: pd.DataFrame, claim: str, first: str, second: str) -> Hypothesis:
    pairs = paired(rows, first, second)
    effect = mean_with_t_interval(-pairs["jaccard"].to_numpy() if len(pairs) else np.empty(0))
    areas = {first: number(pairs["area"].mean()), second: number(pairs["other_area"].mean())}
    comparison = f"{first} against {second}, on the same images"
    return Hypothesis(claim, comparison, effect, effect.n >= MIN_IMAGES, [], {"areas": areas})


def _of_fills(first: str, second: str, rows: pd.DataFrame) -> Hypothesis:
    claim = f"On text, {first} disturbs captions more than {second}"
    return _disturbs_more(rows, claim, f"text:{first}", f"text:{second}")


@register_verdict("text_over_elsewhere")
def _text_over_elsewhere(rows: pd.DataFrame) -> Hypothesis:
    claim = "Hiding text matters more than hiding the same area elsewhere"
    return _disturbs_more(rows, claim, "text:blackout", "shifted:blackout")


@register_verdict("c_over_b")
def _c_over_b(rows: pd.DataFrame) -> Hypothesis:
    in_b_or_c = rows[rows["group"].isin(["B", "C"])]
    text = in_b_or_c[in_b_or_c["ablation"] == "text:blackout"]
    raw = _group_gap(1 - text["jaccard"].to_numpy(), (text["group"] == "C").to_numpy(), None)
    pairs = paired(in_b_or_c, "text:blackout", "shifted:blackout")
    has_controls = len(pairs) > 0
    used = pairs if has_controls else text
    has_areas = len(used) > 0 and bool((used["area"] > 0).all())
    lost = (-used["jaccard"] if has_controls else 1 - used["jaccard"]).to_numpy()
    is_c = (used["group"] == "C").to_numpy()
    effect = _group_gap(lost, is_c, used["area"].to_numpy() if has_areas else None)

    lacking = [name for name, has in (("controls", has_controls), ("areas", has_areas)) if not has]
    notes = []
    if lacking and len(used):
        notes.append(
            f"Unadjusted: these pairs have no {' or '.join(lacking)}, so a difference in the size "
            "or place of the groups' text may account for the gap."
        )
    comparison = "C against B, in text:blackout"
    if has_controls:
        comparison += " minus shifted:blackout"
    if has_areas:
        comparison += ", stratified by area"
    details = {
        "adjusted": not lacking,
        "raw_gap": {"effect": raw.value, "low": raw.low, "high": raw.high, "n": raw.n},
        "images": {"B": int((~is_c).sum()), "C": int(is_c.sum())},
        "areas": {g: number(used["area"][used["group"] == g].mean()) for g in ("C", "B")},
    }
    claim = "Text that the references mention (C) matters more than text that they ignore (B)"
    enough = min(is_c.sum(), (~is_c).sum()) >= MIN_IMAGES
    return Hypothesis(claim, comparison, effect, bool(enough), notes, details)


def _group_gap(lost: np.ndarray, is_c: np.ndarray, area: np.ndarray | None) -> Estimate:
    """C minus B by least squares, with errors that allow for unequal variances (HC3).

    With areas, each stratum of area has its own level, and log area is a covariate, which takes
    out the difference in size that is left within a stratum.
    """
    fewer = int(min(is_c.sum(), (~is_c).sum()))
    if fewer < 2:
        return Estimate(len(lost) if fewer else 0)
    columns = pd.DataFrame({"lost": lost, "is_c": is_c.astype(float)})
    stratum = np.zeros(len(lost), int)
    if area is not None:
        columns["size"] = np.log(area)
        strata = int(np.clip(fewer // PER_STRATUM, 1, MAX_STRATA))
        stratum = np.searchsorted(np.quantile(area, np.arange(1, strata) / strata), area)
    centred = (columns - columns.groupby(stratum).transform("mean")).to_numpy()
    y, x = centred[:, 0], centred[:, 1:]
    if not x[:, 0].any():  # no stratum holds both groups
        return Estimate(len(lost))
    weights = np.linalg.pinv(x)
    coefficients = weights @ y
    leverage = (x * weights.T).sum(1) + 1 / np.bincount(stratum)[stratum]
    residuals = (y - x @ coefficients) / np.maximum(1e-9, 1 - leverage)
    error = float(np.sqrt(((weights[0] * residuals) ** 2).sum()))
    return from_standard_error(len(lost), coefficients[0], error, fewer - 1)


register_verdict("blackout_over_gaussian")(lambda rows: _of_fills("blackout", "gaussian", rows))
register_verdict("gaussian_over_median")(lambda rows: _of_fills("gaussian", "median", rows))


@register_verdict("blackout_over_median")
def _blackout_over_median(rows: pd.DataFrame) -> Hypothesis | None:
    has_gaussian = (rows["ablation"] == "text:gaussian").any()
    return None if has_gaussian else _of_fills("blackout", "median", rows)


@register_verdict("background_over_text")
def _background_over_text(rows: pd.DataFrame) -> Hypothesis:
    claim = "Removing the background disturbs captions more than removing text"
    return _disturbs_more(rows, claim, "background:blackout", "text:blackout")
