"""A new run against a base: paired differences, and the gates that they trip."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from raycap.errors import InputError
from raycap.metrics.scoring import changed, jaccard
from raycap.schema import FORMAT_VERSION
from raycap.seeding import generator
from raycap.spec import Gate
from raycap.stats import MIN_IMAGES, number, percentile_interval, resampled_sums
from raycap.workflows.regression.analysis.gates import Change, choose_gates, judge, refuse_unusable
from raycap.workflows.regression.analysis.health import check_health
from raycap.workflows.regression.analysis.measures import (
    Measure,
    Outcome,
    belonging_of,
)
from raycap.workflows.regression.analysis.sharing import (
    on_shared_rows,
    shared_images,
    shared_measures,
    with_ids_of,
)

EXAMPLES = 24
CHANGED_ROWS = "changed_rows"
"""Of a comparison: every image that changed, which is too much for its JSON file."""
# Base captions that tell their own images apart less well than this cannot stand in.
MIN_BELONGING = 0.5


def compare_outcomes(
    base: Outcome, new: Outcome, gates: Sequence[Gate] | None, baselines: int = 1
) -> dict[str, Any]:
    """`baselines` is the number of comparisons that one verdict rests on."""
    base = with_ids_of(new, base)
    shared, ids = shared_images([base, new])
    lost = _lost_rows(base, new)
    if not (ids or lost):
        example = " and ".join(next(iter(side.originals), "none") for side in (base, new))
        cause = "their files differ" if shared else f"such as {example}"
        raise InputError(f"the two runs have no image in common ({cause})")
    seed = new.record["spec"]["seed"]
    pairs, left_out = _paired_measures(base, new, ids, gates, seed) if ids else ({}, ())
    usable, unusable = choose_gates(gates, {name: pair[1] for name, pair in pairs.items()})
    if not lost:  # or else the loss is the cause, and the finding
        refuse_unusable(gates, unusable)

    reworded = [image for image in ids if changed(base.originals[image], new.originals[image])]
    results, changes = [], {}
    for name, pair in pairs.items():
        result, changes[name] = _difference(pair[0], pair[1], seed, same_captions=not reworded)
        results.append(result)
    judged = judge(usable, changes, baselines)
    reasons = [gate["reason"] for gate in judged if gate["tripped"]]
    worsened = {
        gate["metric"]: _worsened(pairs[gate["metric"]], gate["direction"])
        for gate in judged
        if gate["tripped"]
    }
    gates_of = defaultdict(list)
    for name, images in worsened.items():
        for image in images:
            gates_of[image].append(name)
    changed_rows = _pairs_of(base, new, sorted({*reworded, *gates_of}))
    for row in changed_rows:
        row["gates"] = gates_of.get(row["image_id"], [])
    if lost:
        reasons.append(f"lost rows: {len(lost):,}, such as {' '.join(lost[0])}")
    health = check_health(new.health, base.health, gates)
    reasons = reasons or [check["reason"] for check in health if check["tripped"]]
    return {
        "format_version": FORMAT_VERSION,
        "passed": not reasons,
        "reasons": reasons,
        "gates": judged,
        "not_applicable": {name: why for name, why in unusable.items() if name not in left_out},
        "health": health,
        "lost_rows": {"count": len(lost), "examples": [list(row) for row in lost[:EXAMPLES]]},
        "images": {
            "paired": len(ids),
            "changed": len(reworded),
            "edited": len(shared) - len(ids),
            "added": len(new.files.index.difference(base.files.index)),
            "removed": len(base.files.index.difference(new.files.index)),
        },
        "measures": results,
        "examples": _examples(base, new, reworded, pairs.get("cider")),
        "worst": [
            {
                "gate": name,
                "count": len(its),
                "examples": _pairs_of(base, new, its[:EXAMPLES]),
            }
            for name, its in worsened.items()
        ],
        CHANGED_ROWS: changed_rows,
    }


def _worsened(pair: Sequence[Measure], direction: str) -> list[str]:
    """The images that move it the wrong way, by how far each alone would."""
    base, new = pair
    before, after = (t.toarray() if sparse.issparse(t) else t for t in (base.table, new.table))
    moved = np.flatnonzero((before != after).any(1))
    with np.errstate(invalid="ignore"):
        change = base.of_sums(before.sum(0) + after[moved] - before[moved]) - base.value
    is_rise = direction == "lower" or (direction == "same" and new.value > base.value)
    loss = change if is_rise else -change
    order = np.argsort(-loss, kind="stable")
    return base.images[moved[order][loss[order] > 1e-15]].tolist()


def _pairs_of(base: Outcome, new: Outcome, images: Sequence[str]) -> list[dict[str, Any]]:
    names = new.files["file_name"].reindex(images)
    return [
        {"image_id": i, "file_name": name, "base": base.originals[i], "new": new.originals[i]}
        for i, name in zip(images, names, strict=True)
    ]


def _paired_measures(
    base: Outcome, new: Outcome, ids: Sequence[str], gates: Sequence[Gate] | None, seed: int
) -> tuple[dict[str, Sequence[Measure]], tuple[str, ...]]:
    """Also the default gates that are not needed."""
    pairs = shared_measures(sides := on_shared_rows([base, new], ids))
    # References say more, and can tell which of the two runs is the wrong one.
    judged_by_cider = pairs["cider"][1].size if "cider" in pairs else 0
    has_references = judged_by_cider >= max(MIN_IMAGES, len(ids) / 2)
    is_wanted = any(gate.metric == "belonging" for gate in gates) if gates else not has_references
    if not is_wanted:
        return pairs, ("belonging",)
    if (own := belonging_of(sides[0], sides[0], seed)).value >= MIN_BELONGING:
        pairs["belonging"] = own, belonging_of(sides[1], sides[0], seed)
    return pairs, ()


def _difference(
    base: Measure, new: Measure, seed: int, *, same_captions: bool
) -> tuple[dict[str, Any], Change]:
    n = min(base.size, new.size)
    low = high = error = None
    if n >= MIN_IMAGES:
        # One seed for both sides, so that each resample draws the same images.
        before, after = (
            side.of_sums(resampled_sums(side.table, generator(seed, "compare", new.name)))
            for side in (base, new)
        )
        with np.errstate(invalid="ignore"):
            resampled = (after - before).round(12)
        low, high = percentile_interval(resampled, n)
        if low is not None:
            error = round(float(resampled[np.isfinite(resampled)].std() * np.sqrt(n / (n - 1))), 12)
    values = {"base": number(base.value), "new": number(new.value)}
    difference = number(new.value - base.value)
    counted = None if base.counted is None or new.counted is None else new.counted - base.counted
    is_same = same_captions and not error and not difference
    result = {"name": new.name, "family": new.family, "n": n, **values, "difference": difference}
    change = Change(n, values["base"], values["new"], error, counted, is_same)
    return result | {"low": low, "high": high}, change


def _lost_rows(base: Outcome, new: Outcome) -> list[tuple[str, str]]:
    """Those that the new run planned and did not get, of images that the base could caption."""
    failed_too = set(base.errors)
    return sorted(row for row in new.errors if row[0] in base.originals and row not in failed_too)


def _examples(
    base: Outcome, new: Outcome, reworded: Sequence[str], cider: Sequence[Measure] | None
) -> list[dict[str, Any]]:
    """The captions that lost most CIDEr-D, or with no references those that changed most."""
    gains = {}
    if cider:
        gains = dict(zip(cider[0].images, (cider[1].table - cider[0].table)[:, 0], strict=True))
    worst = sorted(
        reworded, key=lambda i: (gains.get(i, 0), jaccard(base.originals[i], new.originals[i]))
    )
    return [
        pair | {"cider_change": number(gains.get(pair["image_id"]))}
        for pair in _pairs_of(base, new, worst[:EXAMPLES])
    ]
