"""The study's hypotheses, each answered in words. Effects are in Jaccard lost."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from raycap.analysis.effects import paired
from raycap.analysis.intervals import (
    MIN_IMAGES,
    Estimate,
    from_standard_error,
    holm,
    mean_with_t_interval,
    number,
)

ALPHA = 0.05
MARGIN = 0.02
# Images of the smaller group in each stratum of area, and the most strata.
PER_STRATUM, MAX_STRATA = 8, 100

SUPPORTED, CONTRADICTED = "supported", "contradicted"
NO_EFFECT, TOO_LITTLE = "no meaningful effect", "too little data"


@dataclass
class Hypothesis:
    name: str
    claim: str
    comparison: str
    effect: Estimate
    """Positive where the claim holds."""
    enough: bool
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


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
    hypothesis: Hypothesis, measure: str, p: float | None, margin: float, floor: float | None
) -> dict[str, Any]:
    effect, notes = hypothesis.effect, list(hypothesis.notes)
    if not effect.n:
        notes.append("This run has no images for that comparison.")
    elif not hypothesis.enough:
        notes.append(f"A verdict needs {MIN_IMAGES} images on each side.")
    elif floor and abs(effect.value or 0) <= floor:
        notes.append(f"The effect is inside the noise floor of {floor:.3f}.")
    elif effect.p is not None and p is not None and effect.p < ALPHA <= p:
        notes.append(f"Its interval excludes zero, but p is {p:.2f} after Holm's correction.")
    return {
        "name": hypothesis.name,
        "claim": hypothesis.claim,
        "verdict": decide(effect, p, hypothesis.enough, margin, floor or 0),
        "comparison": hypothesis.comparison,
        "measure": measure,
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


def verdicts(rows: pd.DataFrame, noise_floor: float | None) -> list[dict[str, Any]]:
    def disturbs_more(name: str, claim: str, first: str, second: str) -> Hypothesis:
        pairs = paired(rows, first, second)
        lost = -pairs["jaccard"].to_numpy() if len(pairs) else np.empty(0)
        areas = {first: number(pairs["area"].mean()), second: number(pairs["other_area"].mean())}
        effect = mean_with_t_interval(lost)
        comparison = f"{first} against {second}, on the same images"
        return Hypothesis(
            name, claim, comparison, effect, effect.n >= MIN_IMAGES, [], {"areas": areas}
        )

    def fills(first: str, second: str) -> Hypothesis:
        claim = f"On text, {first} disturbs captions more than {second}"
        return disturbs_more(f"{first}_over_{second}", claim, f"text:{first}", f"text:{second}")

    hypotheses = [
        disturbs_more(
            "text_over_elsewhere",
            "Hiding text matters more than hiding the same area elsewhere",
            "text:blackout",
            "shifted:blackout",
        ),
        _c_over_b(rows),
        fills("blackout", "gaussian"),
        fills("gaussian", "median"),
        disturbs_more(
            "background_over_text",
            "Removing the background disturbs captions more than removing text",
            "background:blackout",
            "text:blackout",
        ),
    ]
    if not (rows["ablation"] == "text:gaussian").any():
        hypotheses.insert(4, fills("blackout", "median"))
    tested = {h.name: h.effect.p for h in hypotheses if h.enough and h.effect.p is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [
        as_verdict(h, "extra Jaccard lost", adjusted.get(h.name), MARGIN, noise_floor)
        for h in hypotheses
    ]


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
    comparison += " minus shifted:blackout" * has_controls + ", stratified by area" * has_areas
    details = {
        "adjusted": not lacking,
        "raw_gap": {"effect": raw.value, "low": raw.low, "high": raw.high, "n": raw.n},
        "images": {"B": int((~is_c).sum()), "C": int(is_c.sum())},
        "areas": {g: number(used["area"][used["group"] == g].mean()) for g in ("C", "B")},
    }
    claim = "Text that the references mention (C) matters more than text that they ignore (B)"
    enough = min(is_c.sum(), (~is_c).sum()) >= MIN_IMAGES
    return Hypothesis("c_over_b", claim, comparison, effect, bool(enough), notes, details)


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
