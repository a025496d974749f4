"""The registry of verdicts: hypotheses, each answered in words."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from raycap.registry import Decorator, Registry
from raycap.stats import MIN_IMAGES, holm, mean_with_t_interval
from raycap.workflows.study.analysis import hiding_claims, written_words
from raycap.workflows.study.analysis.hypothesis import ALPHA, MARGIN, Hypothesis, as_verdict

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


register_verdict("reads_text")(written_words.reads_text)
register_verdict("believes_text")(written_words.believes_text)
register_verdict("text_over_elsewhere")(hiding_claims.text_over_elsewhere)
register_verdict("c_over_b")(hiding_claims.c_over_b)
register_verdict("blackout_over_gaussian")(partial(hiding_claims.of_fills, "blackout", "gaussian"))
register_verdict("gaussian_over_median")(partial(hiding_claims.of_fills, "gaussian", "median"))
register_verdict("blackout_over_median")(hiding_claims.blackout_over_median)
register_verdict("background_over_text")(hiding_claims.background_over_text)


def hypotheses(rows: pd.DataFrame) -> dict[str, Hypothesis]:
    return {name: its for name, test in VERDICTS.parts.items() if (its := test(rows))}


def corrected(found: Sequence[Hypothesis]) -> list[float | None]:
    """Their p values as one family, by Holm's correction."""
    tested = {n: h.effect.p for n, h in enumerate(found) if h.enough and h.effect.p is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [adjusted.get(place) for place in range(len(found))]


def judged(
    found: Mapping[str, Hypothesis], noise_floor: float | None, level: float = ALPHA
) -> list[dict[str, Any]]:
    """A `level` under the usual one allows for having stopped on the data."""
    ps = [p and min(1, p * ALPHA / level) for p in corrected(list(found.values()))]
    return [
        as_verdict(name, hypothesis, p, noise_floor, level)
        for (name, hypothesis), p in zip(found.items(), ps, strict=True)
    ]


def verdicts(rows: pd.DataFrame, noise_floor: float | None) -> list[dict[str, Any]]:
    return judged(hypotheses(rows), noise_floor)


def text_verdicts(
    rows: pd.DataFrame, noise_floor: float | None, level: float = ALPHA
) -> list[dict[str, Any]]:
    """`text_over_elsewhere` for each fill, under the ablation's name."""
    pairs = hiding_claims.text_fills(rows["ablation"].unique()).items()
    found = {pair[0]: hiding_claims.text_over_elsewhere(rows, pair) for pair in pairs}
    return judged(found, noise_floor, level)
