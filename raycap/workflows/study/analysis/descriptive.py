"""Each metric by group and ablation, the noise floor, and how far the metrics agree."""

from collections.abc import Iterator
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
    rows = rows[["group", "ablation", "area", "truncated", "identical", *metrics]]
    for group, in_group in by_group(rows):
        for ablation, cell in in_group.groupby("ablation", observed=True):
            random = generator(seed, "bootstrap", group, ablation)
            described = {}
            for metric, mean in zip(
                metrics, bootstrap_means(cell[metrics].to_numpy(), random), strict=True
            ):
                if mean.n:
                    values = cell[metric].dropna()
                    low, high = mean.low, mean.high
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
                        "unchanged": number(1 - cell["changed"][values.index].mean()),
                    }
            cells.append(
                {
                    "group": group,
                    "ablation": ablation,
                    "n": len(cell),
                    "area": number(cell["area"].mean()),
                    "truncated": int(cell["truncated"].sum()),
                    "identical": int(cell["identical"].sum()),
                    "metrics": described,
                }
            )
    return cells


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
    changed = rows.loc[rows["changed"] > 0, metrics_in(rows)]
    metrics = [m for m in metrics_in(changed) if m != "changed" and changed[m].std() > 0]
    amounts = pd.DataFrame({metric: disturbance(changed, metric) for metric in metrics})
    z = (amounts - amounts.mean()) / amounts.std()
    pairs = []
    for first, second in combinations(metrics, 2):
        both = z[[first, second]].dropna()
        gap = both[first] - both[second]
        pairs.append(
            {
                "metrics": [first, second],
                "n": len(both),
                "pearson": number(both.corr().to_numpy()[0, 1]),
                "spearman": number(both.rank().corr().to_numpy()[0, 1]),
                "mean_absolute_z_difference": number(gap.abs().mean()),
                "z_difference_histogram": _histogram(gap),
            }
        )
    return {
        "n": len(changed),
        "reversed": [metric for metric in metrics if metric in PERFECT],
        "z_edges": Z_EDGES.tolist(),
        "z_histograms": {metric: _histogram(z[metric].dropna()) for metric in metrics},
        "pairs": pairs,
    }


def _histogram(z: pd.Series) -> list[int]:
    return np.histogram(z.clip(Z_EDGES[0], Z_EDGES[-1]), Z_EDGES)[0].tolist()
