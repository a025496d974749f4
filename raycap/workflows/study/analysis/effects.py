"""Paired differences: one ablation against another on the same images."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from raycap.ablation.catalog import control_of, needs_of
from raycap.seeding import generator
from raycap.stats import MIN_IMAGES, bootstrap_means, number, paired_shares
from raycap.workflows.study.analysis.descriptive import by_group
from raycap.workflows.study.analysis.row_table import metrics_in, places_of

# Upper ends of the region sizes, as shares of the image.
SIZES = {"under 0.1%": 0.001, "0.1% to 1%": 0.01, "1% to 5%": 0.05, "over 5%": 1.0}
LEGIBILITIES = ("legible", "mixed", "illegible")


def aligned(rows: pd.DataFrame, first: str, second: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of two ablations, by image that has both."""
    one, other = (rows[rows["ablation"] == name].set_index("image_id") for name in (first, second))
    places = places_of(one.index, other.index)
    return one[places >= 0], other.take(places[places >= 0])


def paired(rows: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """By image that has both: each metric's `first` minus `second`, the group, and both areas."""
    one, other = aligned(rows, first, second)
    metrics = metrics_in(rows)
    differences = one[metrics] - other[metrics]
    return differences.assign(group=one["group"], area=one["area"], other_area=other["area"])


def text_effects(
    rows: pd.DataFrame, legibility: Mapping[str, str], seed: int
) -> list[dict[str, Any]]:
    """Each ablation minus its control. `legibility` is by image id."""
    effects, metrics = [], metrics_in(rows)
    counts = rows["ablation"].value_counts(sort=False)
    for ablation in map(str, counts.index):
        control = control_of(ablation, counts.index)
        if control is None or (pairs := paired(rows, ablation, control)).empty:
            continue
        follows_text = needs_of(ablation) == "text"
        for by, subset, some in _subsets(pairs, legibility if follows_text else {}):
            random = generator(seed, "effect", ablation, by, subset)
            means = bootstrap_means(some[metrics].to_numpy().T, random)
            if "changed" in metrics and some["changed"].abs().sum() < MIN_IMAGES <= len(some):
                # Too few pairs differ to resample, and with none the interval would have no width.
                changed = paired_shares(some["changed"].dropna().to_numpy())
                means[metrics.index("changed")] = changed.within(1)
            effects.append(
                {
                    "ablation": ablation,
                    "control": control,
                    "by": by,
                    "subset": subset,
                    "n": len(some),
                    "area": number(some["area"].mean()),
                    "without_control": int(counts[ablation]) - len(pairs),
                    "metrics": {
                        metric: {"n": m.n, "mean": m.value, "low": m.low, "high": m.high}
                        for metric, m in zip(metrics, means, strict=True)
                        if m.n
                    },
                }
            )
    return effects


def _subsets(
    pairs: pd.DataFrame, legibility: Mapping[str, str]
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for group, some in by_group(pairs):
        yield "group", group, some
    size = pd.cut(pairs["area"], [0, *SIZES.values()], labels=list(SIZES))
    legible = np.array([*legibility.values(), ""], object)[places_of(pairs.index, list(legibility))]
    for by, labels, names in (("size", size, SIZES), ("legibility", legible, LEGIBILITIES)):
        for name in names:
            if len(some := pairs[labels == name]):
                yield by, name, some
