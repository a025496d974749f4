"""The claims about hiding: which of two edits disturbs captions more."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raycap.ablation.catalog import control_of
from raycap.ablation.names import TEXT, Ablation
from raycap.stats import MIN_IMAGES, Estimate, least_squares, mean_with_t_interval, number
from raycap.workflows.study.analysis.effects import aligned
from raycap.workflows.study.analysis.hypothesis import JACCARD_LOST, Hypothesis

# An effect is meaningful from this share of what the other side does.
RELATIVE_MARGIN = 0.1
# Inpainting leaves nothing to describe in the text's place. A small blur can leave it readable.
CARRYING_FILLS = ("text:inpaint", "text:blackout")
# Added before taking logs: more than rounding shifts, and a change of pixels too faint to see.
LEAST_SHIFT, LEAST_CHANGE = 0.01, 0.1
# Images for each degree of the curve from pixel change to disturbance, and its highest degree.
PER_DEGREE, MAX_DEGREE = 40, 5
# Images of the smaller group in each stratum of area, and the most strata.
PER_STRATUM, MAX_STRATA = 8, 100


@dataclass(frozen=True)
class Measure:
    metric: str
    name: str
    disturbance: Callable[[np.ndarray], np.ndarray]
    bound: float = math.inf

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        return self.disturbance(rows[self.metric].to_numpy(float))

    def margin(self, reference: pd.DataFrame) -> float:
        if self is TOKEN_SHIFT:
            return math.log(1 + RELATIVE_MARGIN)
        return RELATIVE_MARGIN * float(np.abs(self.of(reference)).mean()) if len(reference) else 0


TOKEN_SHIFT = Measure("token_shift", "log ratio of token_shift", lambda v: np.log(LEAST_SHIFT + v))
LOGPROB_DROP = Measure("logprob_drop", "extra logprob_drop", lambda values: values)
JACCARD = Measure("jaccard", JACCARD_LOST, lambda values: 1 - values, 1)


def steadiest(*sides: pd.DataFrame) -> Measure:
    """The first that every row has. The order is fixed, and no result bears on it."""
    for measure in (TOKEN_SHIFT, LOGPROB_DROP):
        if all(_has(side, measure.metric) for side in sides):
            return measure
    return JACCARD


def _has(rows: pd.DataFrame, column: str) -> bool:
    return len(rows) > 0 and column in rows and bool(rows[column].notna().all())


def _pixel_terms(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """[images, terms]: what any smooth response to the size of the pixel change would give."""
    if not (_has(one, "pixel_change") and _has(other, "pixel_change")) or len(one) < MIN_IMAGES:
        return np.empty((len(one), 0))
    sizes = np.log(LEAST_CHANGE + np.c_[one["pixel_change"], other["pixel_change"]])
    sizes = (sizes - sizes.mean()) / max(sizes.std(), 1e-3)
    powers = sizes[..., None] ** np.arange(1, min(MAX_DEGREE, 1 + len(one) // PER_DEGREE) + 1)
    return (powers[:, 0] - powers[:, 1]).round(9)


def disturbs_more(
    rows: pd.DataFrame, claim: str, first: str, second: str, *, at_equal_change: bool = False
) -> Hypothesis:
    one, other = aligned(rows, first, second)
    measure = steadiest(one, other)
    extra = measure.of(one) - measure.of(other)
    effect = plain = mean_with_t_interval(extra)
    comparison, notes = f"{first} against {second}, on the same images", []
    details = {
        "areas": {first: number(one["area"].mean()), second: number(other["area"].mean())},
        "jaccard": mean_with_t_interval(JACCARD.of(one) - JACCARD.of(other)).within(1).as_dict(),
    }
    if at_equal_change and (terms := _pixel_terms(one, other)).size:
        effect = least_squares(extra, np.c_[np.ones(len(one)), terms], len(one) - 1 - len(terms.T))
        comparison += " and at an equal change of pixels"
        details["unadjusted"] = plain.within(measure.bound).as_dict()
        if effect.value is None:
            notes.append("Every image's text outdoes its control alike in contrast.")
    elif at_equal_change and len(one) >= MIN_IMAGES:
        notes.append("Not adjusted for how much the pixels changed, which these rows do not hold.")
    return Hypothesis(
        claim,
        comparison,
        _within(effect, measure.bound),
        effect.n >= MIN_IMAGES,
        notes,
        details,
        measure.name,
        measure.margin(other),
        measure.bound,
        (first, second),
    )


def _within(effect: Estimate, bound: float) -> Estimate:
    """An adjusted effect past all that is possible rests on no data."""
    return Estimate(effect.n) if abs(effect.value or 0) > bound + 1e-9 else effect


def text_fills(names: Iterable[str]) -> dict[str, str]:
    """The ablations that hide text, with their controls. The first carries the claims."""
    names = set(names)
    hiding = [n for n in names if (a := Ablation.split(n)).region == TEXT and not a.writes]
    ordered = [*(n for n in CARRYING_FILLS if n in names), *sorted(hiding)]
    return {name: control for name in ordered if (control := control_of(name, names))}


def _carrying(rows: pd.DataFrame) -> tuple[str, str]:
    fills = text_fills(rows["ablation"].unique())
    return next(iter(fills.items()), ("text:blackout", "shifted:blackout"))


def text_over_elsewhere(rows: pd.DataFrame, pair: tuple[str, str] | None = None) -> Hypothesis:
    claim = "Hiding text matters more than hiding the same area elsewhere"
    return disturbs_more(rows, claim, *(pair or _carrying(rows)), at_equal_change=True)


def of_fills(first: str, second: str, rows: pd.DataFrame) -> Hypothesis:
    claim = f"On text, {first} disturbs captions more than {second}"
    return disturbs_more(rows, claim, f"text:{first}", f"text:{second}")


def blackout_over_median(rows: pd.DataFrame) -> Hypothesis | None:
    has_gaussian = (rows["ablation"] == "text:gaussian").any()
    return None if has_gaussian else of_fills("blackout", "median", rows)


def background_over_text(rows: pd.DataFrame) -> Hypothesis:
    claim = "Removing the background disturbs captions more than removing text"
    return disturbs_more(rows, claim, "background:blackout", "text:blackout")


def c_over_b(rows: pd.DataFrame) -> Hypothesis:
    name, control_name = _carrying(rows)
    rows = rows[rows["group"].isin(["B", "C"])]
    every = rows[rows["ablation"] == name]
    text, control = aligned(rows, name, control_name)
    if has_controls := len(text) > 0:
        measure, terms = steadiest(text, control), _pixel_terms(text, control)
        lost, reference = measure.of(text) - measure.of(control), control
    else:
        text, measure, terms = every, steadiest(every), np.empty((len(every), 0))
        lost, reference = measure.of(text), text[text["group"] == "B"]
    has_areas = len(text) > 0 and bool((text["area"] > 0).all())
    is_c = (text["group"] == "C").to_numpy()
    area = text["area"].to_numpy() if has_areas else None
    raw = _group_gap(measure.of(text), is_c, None, terms[:, :0]).within(measure.bound)
    in_jaccard = JACCARD.of(text) - (JACCARD.of(control) if has_controls else 0)

    lacking = [kind for kind, has in (("controls", has_controls), ("areas", has_areas)) if not has]
    notes = []
    if lacking and len(text):
        notes.append(
            f"Unadjusted: these pairs have no {' or '.join(lacking)}, so a difference in the size "
            "or place of the groups' text may account for the gap."
        )
    comparison = f"C against B, in {name}"
    if has_controls:
        comparison += f" minus {control_name}"
    if has_areas:
        comparison += ", stratified by area"
    details = {
        "adjusted": not lacking,
        "raw_gap": {"effect": raw.value, "low": raw.low, "high": raw.high, "n": raw.n},
        "images": {"B": int((~is_c).sum()), "C": int(is_c.sum())},
        "areas": {g: number(text["area"][text["group"] == g].mean()) for g in ("C", "B")},
        "jaccard": _group_gap(in_jaccard, is_c, area, terms).within(1 + has_controls).as_dict(),
    }
    return Hypothesis(
        "Text that the references mention (C) matters more than text that they ignore (B)",
        comparison,
        _within(_group_gap(lost, is_c, area, terms), measure.bound * (1 + has_controls)),
        bool(min(is_c.sum(), (~is_c).sum()) >= MIN_IMAGES),
        notes,
        details,
        measure.name,
        measure.margin(reference),
        measure.bound * (1 + has_controls),
        (name, control_name) if has_controls else (name,),
        ("B", "C"),
    )


def _group_gap(
    lost: np.ndarray, is_c: np.ndarray, area: np.ndarray | None, terms: np.ndarray
) -> Estimate:
    """C minus B, by least squares, with `terms` as covariates.

    With areas, each stratum of area has its own level, and log area is a covariate, which takes
    out the difference in size that is left within a stratum.
    """
    fewer = int(min(is_c.sum(), (~is_c).sum()))
    if fewer < 2:
        return Estimate(len(lost) if fewer else 0)
    columns = pd.DataFrame(np.c_[lost, is_c, terms])
    stratum = np.zeros(len(lost), int)
    if area is not None:
        columns["size"] = np.log(area)
        strata = int(np.clip(fewer // PER_STRATUM, 1, MAX_STRATA))
        stratum = np.searchsorted(np.quantile(area, np.arange(1, strata) / strata), area)
    centred = (columns - columns.groupby(stratum).transform("mean")).to_numpy()
    of_strata = 1 / np.bincount(stratum)[stratum]
    return least_squares(centred[:, 0], centred[:, 1:], fewer - 1, of_strata)
