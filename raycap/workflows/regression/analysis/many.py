"""Any number of runs in one table, each against the first, on the images that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raycap.errors import InputError
from raycap.schema import FORMAT_VERSION
from raycap.seeding import generator
from raycap.stats import (
    MIN_IMAGES,
    Estimate,
    from_standard_error,
    holm,
    number,
    percentile_interval,
    resampled_sums,
    wilson,
)
from raycap.workflows.regression.analysis.measures import Measure
from raycap.workflows.regression.analysis.outcome import Outcome
from raycap.workflows.regression.analysis.sharing import (
    on_shared_rows,
    shared_images,
    shared_measures,
    with_ids_of,
)
from raycap.workflows.study.analysis.descriptive import jaccard_floor
from raycap.workflows.study.analysis.hiding_claims import text_fills
from raycap.workflows.study.analysis.hypothesis import ALPHA
from raycap.workflows.study.analysis.sequential import strictest
from raycap.workflows.study.analysis.verdicts import hypotheses, judged

# Few and fixed in advance, since each one more widens every interval.
MEASURES = ("cider", "chair_sentence", "prior_reliance", "reads_text", "believes_text")
SHARES = ("chair_sentence", "reads_text", "believes_text")
BACKGROUND = "jaccard@background:blackout"
VERDICTS = ("reads_text", "believes_text", "text_over_elsewhere")


def compare_many(runs: Mapping[str, Outcome]) -> dict[str, Any]:
    first = next(iter(runs.values()))
    outcomes = [with_ids_of(first, outcome) for outcome in runs.values()]
    if (ids := shared_images(outcomes)[1]).empty:
        raise InputError(f"the {len(runs)} runs have no image in common")
    sides = on_shared_rows(outcomes, ids)
    found = shared_measures(sides)
    chosen = {name: found[name] for name in MEASURES if name in found}
    for fill in list(text_fills(sides[0].rows["ablation"].unique()))[:1]:
        chosen["text_sensitivity"] = found[f"text_effect@{fill}"]
    if BACKGROUND in found:
        chosen["background_sensitivity"] = [_lost(side) for side in found[BACKGROUND]]
    seed = first.record["spec"]["seed"]
    chosen = {name: its for name, its in chosen.items() if its[0].size}
    estimates = {name: _estimates(name, its, seed) for name, its in chosen.items()}
    differences = [d for _, its in estimates.values() for d in its if d.p is not None]
    level = ALPHA / max(1, len(differences))
    adjusted = dict(zip(map(id, differences), holm([d.p or 0 for d in differences]), strict=True))
    rows = []
    for place, (name, side) in enumerate(zip(runs, sides, strict=True)):
        cells = {measure: values[place].as_dict() for measure, (values, _) in estimates.items()}
        for measure, (_, against) in estimates.items() if place else ():
            low, high = (difference := against[place - 1]).interval(level)
            if measure in SHARES and low is not None and high is not None:
                low, high = max(-1, low), min(1, high)
            corrected = {"low": low, "high": high, "p_adjusted": adjusted.get(id(difference))}
            cells[measure]["difference"] = difference.as_dict() | corrected
        rows.append({"name": name, "measures": cells, "verdicts": _verdicts(side)})
    return {
        "format_version": FORMAT_VERSION,
        "images": {"paired": len(ids), "of_each": [len(run.originals) for run in outcomes]},
        "comparisons": len(differences),
        "sources": {name: its[0].name for name, its in chosen.items()},
        "runs": rows,
    }


def _lost(jaccard: Measure) -> Measure:
    return Measure(jaccard.name, jaccard.family, None, jaccard.images, 1 - jaccard.numbers)


def _estimates(
    name: str, sides: Sequence[Measure], seed: int
) -> tuple[list[Estimate], list[Estimate]]:
    """Each run's value, and each later run's difference from the first."""
    n = min(side.size for side in sides)
    # One seed for every side, so that each resample draws the same images.
    drawn = [s.of_sums(resampled_sums(s.table, generator(seed, "compare", name))) for s in sides]
    values, differences = [], []
    for side, resampled in zip(sides, drawn, strict=True):
        low, high = percentile_interval(resampled, n)
        if name in SHARES and low is not None and low == high and low in (0, 1):
            low, high = map(float, wilson(low * n, n))
        values.append(Estimate(n, number(side.value), low, high))
        with np.errstate(invalid="ignore"):
            gap, gaps = side.value - sides[0].value, resampled - drawn[0]
        if n < MIN_IMAGES or not np.isfinite(gap):
            differences.append(Estimate(n, number(gap)))
            continue
        error = float(gaps[np.isfinite(gaps)].std() * np.sqrt(n / (n - 1)))
        # With no difference seen in n images, a few in n may still differ.
        differences.append(from_standard_error(n, gap, error if error > 1e-12 else 1 / n, n - 1))
    return values, differences[1:]


def _verdicts(side: Outcome) -> dict[str, dict[str, Any]]:
    rows = side.rows
    if "model" not in side.record:
        rows = rows.drop(columns=["logprob_drop", "token_shift"])
    found = {name: its for name, its in hypotheses(rows).items() if name in VERDICTS}
    level = strictest(side.record.get("stops", {}))
    return {v["name"]: v for v in judged(found, jaccard_floor(rows), level) if v["n"]}
