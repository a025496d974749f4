"""Each metric by group and ablation, the noise floor, and how far the metrics agree."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from raycap.ablation.names import NOISE
from raycap.schema import GROUPS
from raycap.seeding import generator
from raycap.stats import bootstrap_means, number, wilson
from raycap.workflows.study.analysis.row_table import ALL_GROUPS, PERFECT, disturbance, metrics_in

BINS = 20
RANGES = {"jaccard": (0, 1), "embedding": (0, 1), "tree_lstm": (1, 5)}
Z_EDGES = np.linspace(-4, 4, 33)


def by_group(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """All rows together, then each group."""
    if len(rows):
        yield ALL_GROUPS, rows
    names = set(map(str, rows["group"].dropna().unique()))
    for name in [*GROUPS, *sorted(names - {*GROUPS, ALL_GROUPS})]:
        if name in names:
            yield name, rows[rows["group"] == name]


def describe(rows: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    metrics, cells = metrics_in(rows), []
    labels = rows[["group"]].reset_index(drop=True)
    ablations = rows["ablation"].astype("category").array
    for group, in_group in by_group(labels):
        codes = ablations.codes[in_group.index]
        for code in np.unique(codes):
            ablation, places = ablations.categories[code], in_group.index[codes == code]
            described = _cell(rows, places, metrics, (seed, "bootstrap", group, ablation))
            cells.append({"group": group, "ablation": ablation} | described)
    return cells


def _cell(
    rows: pd.DataFrame, places: pd.Index, metrics: Sequence[str], draw: tuple[Any, ...]
) -> dict[str, Any]:
    """A column at a time, since the cell may hold most of the run."""

    def column(name: str) -> pd.Series:
        return pd.Series(rows[name].to_numpy()[places], copy=False)

    changed, described = column("changed"), {}
    means = bootstrap_means((column(m).to_numpy() for m in metrics), generator(*draw))
    for metric, mean in zip(metrics, means, strict=True):
        if not mean.n:
            continue
        values, low, high = column(metric).dropna(), mean.low, mean.high
        if metric == "changed" and min(values.sum(), mean.n - values.sum()) < 10:
            low, high = map(float, wilson(values.sum(), mean.n))  # too few to resample
        described[metric] = {
            "n": mean.n,
            "mean": mean.value,
            "low": low,
            "high": high,
            "median": number(values.median()),
            "std": number(values.std()),
            "quartiles": values.quantile([0.25, 0.75]).tolist(),
            "unchanged": number(1 - changed.iloc[values.index].mean()),
        }
    return {
        "n": len(places),
        "area": number(column("area").mean()),
        "truncated": int(column("truncated").sum()),
        "identical": int(column("identical").sum()),
        "metrics": described,
    }


def histograms(rows: pd.DataFrame) -> dict[str, Any]:
    """By metric, its bin edges and each ablation's counts. The end bins take the outliers."""
    found = {}
    for metric in metrics_in(rows):
        if metric != "changed":
            low, high = RANGES.get(metric) or rows[metric].quantile([0.005, 0.995])
            edges = np.linspace(low, max(high, low + 1e-3), BINS + 1)
            counts = {
                ablation: np.histogram(values.dropna().clip(edges[0], edges[-1]), edges)[0].tolist()
                for ablation, values in rows.groupby("ablation", observed=True)[metric]
            }
            found[metric] = {"edges": edges.tolist(), "counts": counts}
    return found


def noise_floor(rows: pd.DataFrame) -> dict[str, Any] | None:
    """How far each metric moves, on average, when one pixel does."""
    noise = rows[rows["ablation"] == NOISE.name]
    if noise.empty:
        return None
    floors = {}
    for metric in metrics_in(noise):
        moved = disturbance(noise, metric).abs()
        if metric == "tree_lstm":  # it scores a sentence under 5 even against itself
            moved = moved.where(noise["changed"] > 0, 0)
        floors[metric] = float(moved.mean())
    return {"n": len(noise), "metrics": floors}


def jaccard_floor(rows: pd.DataFrame) -> float | None:
    floor = noise_floor(rows)
    return floor["metrics"]["jaccard"] if floor else None


def agreement(rows: pd.DataFrame) -> dict[str, Any]:
    """On changed pairs only: every metric agrees about the others, which would inflate this."""
    is_changed = (rows["changed"] > 0).to_numpy()

    def z_scores(metric: str) -> pd.Series:
        amounts = pd.Series(disturbance(rows, metric).to_numpy()[is_changed], copy=False)
        return (amounts - amounts.mean()) / amounts.std()

    metrics = [m for m in metrics_in(rows) if m != "changed" and rows[m][is_changed].std() > 0]
    pairs = []
    for first, second in combinations(metrics, 2):
        one, other = z_scores(first), z_scores(second)
        gap = (one - other).dropna()
        if len(gap) < len(one):
            one, other = one.iloc[gap.index], other.iloc[gap.index]
        pairs.append(
            {
                "metrics": [first, second],
                "n": len(gap),
                "pearson": _correlation(one, other),
                "spearman": _correlation(one.rank(), other.rank()),
                "mean_absolute_z_difference": number(gap.abs().mean()),
                "z_difference_histogram": _histogram(gap),
            }
        )
    return {
        "n": int(is_changed.sum()),
        "reversed": [metric for metric in metrics if metric in PERFECT],
        "z_edges": Z_EDGES.tolist(),
        "z_histograms": {metric: _histogram(z_scores(metric).dropna()) for metric in metrics},
        "pairs": pairs,
    }


def _correlation(one: pd.Series, other: pd.Series) -> float | None:
    return number(one.corr(other)) if one.std() > 0 and other.std() > 0 else None


def _histogram(z: pd.Series) -> list[int]:
    return np.histogram(z.clip(Z_EDGES[0], Z_EDGES[-1]), Z_EDGES)[0].tolist()
