"""Recall of ranked boxes, beside baselines that ignore the query."""

from collections import defaultdict
from collections.abc import Iterable
from math import comb
from typing import Any

import numpy as np

from raycap.schema import Row
from raycap.seeding import generator
from raycap.stats import pooled_share_interval, resampled_sums
from raycap.workflows.ground.boxes import overlaps

MIN_OVERLAP = 0.5
MEASURES = {"r1": 1, "r10": 10, "oracle": None}
METHODS = ("model", "first candidate", "largest box", "random box")


def hits_of(row: Row) -> np.ndarray:
    return overlaps(np.array(row["boxes"]), np.array([row["bbox"]]))[:, 0] >= MIN_OVERLAP


def _recalls(row: Row) -> list[float]:
    """For each method, each measure."""
    hits, count = hits_of(row), len(row["boxes"])
    areas, given = np.prod(np.array(row["boxes"])[:, 2:], 1), np.array(row["candidate_order"])
    tops = [min(top or count, count) for top in MEASURES.values()]
    orders = np.arange(count), np.argsort(given), np.lexsort((given, -areas))
    by_chance = [1 - comb(count - int(hits.sum()), top) / comb(count, top) for top in tops]
    return [*(float(hits[order[:top]].any()) for order in orders for top in tops), *by_chance]


def recalls(rows: Iterable[Row], seed: int) -> list[dict[str, Any]]:
    """Intervals resample images, since an image's queries are far from independent."""
    sums: dict[str, dict[str, Any]] = {s: defaultdict(float) for s in ("all", "object", "stuff")}
    for row in rows:
        if row["status"] == "ok" and row["bbox"] and row["boxes"]:
            found = np.array([*_recalls(row), 1])
            for subset in filter(None, ("all", row["kind"])):
                sums[subset][row["file_name"]] += found
    results = []
    for subset, by_image in sums.items():
        if not by_image:
            continue
        table = np.array([by_image[name] for name in sorted(by_image)])
        resampled, total = resampled_sums(table, generator(seed, "ground", subset)), table.sum(0)
        for place, method in enumerate(METHODS):
            result = {
                "queries": subset,
                "method": method,
                "n": int(total[-1]),
                "images": len(table),
            }
            for column, measure in enumerate(MEASURES, place * len(MEASURES)):
                low, high = pooled_share_interval(
                    resampled[:, column] / resampled[:, -1], len(table)
                )
                result[measure] = {"value": total[column] / total[-1], "low": low, "high": high}
            results.append(result)
    return results
