"""A new run against a base: paired differences, and the gates that they trip."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nsmallest
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from raycap.errors import InputError
from raycap.memory import release_unused
from raycap.metrics.scoring import changed, jaccard
from raycap.schema import FORMAT_VERSION
from raycap.seeding import generator
from raycap.spec import Gate
from raycap.stats import MIN_IMAGES, number, percentile_interval, resampled_sums
from raycap.workflows.regression.analysis.gates import Change, choose_gates, judge, refuse_unusable
from raycap.workflows.regression.analysis.health import check_health
from raycap.workflows.regression.analysis.measures import Measure, belonging_of
from raycap.workflows.regression.analysis.outcome import Outcome, at, texts_of
from raycap.workflows.regression.analysis.sharing import (
    on_shared_rows,
    shared_images,
    shared_measures,
    with_ids_of,
)
from raycap.workflows.study.analysis.row_table import TEXT, places_of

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
    if ids.empty and not lost:
        example = " and ".join(next(iter(side.ids), "none") for side in (base, new))
        cause = "their files differ" if len(shared) else f"such as {example}"
        raise InputError(f"the two runs have no image in common ({cause})")
    seed = new.record["spec"]["seed"]
    pairs, left_out = _paired_measures(base, new, ids, gates, seed) if len(ids) else ({}, ())
    usable, unusable = choose_gates(gates, {name: pair[1] for name, pair in pairs.items()})
    if not lost:  # or else the loss is the cause, and the finding
        refuse_unusable(gates, unusable)

    release_unused()
    reworded = _reworded(base, new, ids)
    results, changes = [], {}
    for name, pair in pairs.items():
        result, changes[name] = _difference(pair[0], pair[1], seed, same_captions=reworded.empty)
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
    unchanged = pd.Index(gates_of, TEXT)
    changed_ids = reworded.append(unchanged[places_of(unchanged, reworded) < 0]).sort_values()
    changed_rows = _pairs_of(base, new, changed_ids)
    changed_rows["gates"] = [gates_of.get(image, ()) for image in changed_ids]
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
            "added": int((places_of(new.files.index, base.files.index) < 0).sum()),
            "removed": int((places_of(base.files.index, new.files.index) < 0).sum()),
        },
        "measures": results,
        "examples": _examples(base, new, reworded, pairs.get("cider")),
        "worst": [
            {
                "gate": name,
                "count": len(its),
                "examples": _pairs_of(base, new, pd.Index(its[:EXAMPLES], TEXT)).to_dict("records"),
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


def _reworded(base: Outcome, new: Outcome, ids: pd.Index) -> pd.Index:
    before, after = (at(side.originals["caption"], ids) for side in (base, new))
    differ = (before != after).to_numpy(bool)
    return ids[differ][
        np.fromiter(map(changed, texts_of(before[differ]), texts_of(after[differ])), bool)
    ]


def _pairs_of(base: Outcome, new: Outcome, ids: pd.Index) -> pd.DataFrame:
    columns = {
        "file_name": new.files["file_name"],
        "base": base.originals["caption"],
        "new": new.originals["caption"],
    }
    return pd.DataFrame({"image_id": ids} | {n: at(its, ids).array for n, its in columns.items()})


def _paired_measures(
    base: Outcome, new: Outcome, ids: pd.Index, gates: Sequence[Gate] | None, seed: int
) -> tuple[dict[str, Sequence[Measure]], tuple[str, ...]]:
    """Also the default gates that are not needed."""
    sides = on_shared_rows([base, new], ids)
    release_unused()
    pairs = shared_measures(sides)
    # References say more, and can tell which of the two runs is the wrong one.
    judged_by_cider = pairs["cider"][1].size if "cider" in pairs else 0
    has_references = judged_by_cider >= max(MIN_IMAGES, len(ids) / 2)
    is_wanted = any(gate.metric == "belonging" for gate in gates) if gates else not has_references
    if not is_wanted:
        return pairs, ("belonging",)
    found = belonging_of(sides, seed)
    if (own := next(found)).value >= MIN_BELONGING:
        pairs["belonging"] = own, next(found)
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
    captioned = base.captions_of(image for image, _ in new.errors)
    return sorted(row for row in new.errors if row[0] in captioned and row not in failed_too)


def _examples(
    base: Outcome, new: Outcome, reworded: pd.Index, cider: Sequence[Measure] | None
) -> list[dict[str, Any]]:
    """The captions that lost most CIDEr-D, or with no references those that changed most."""
    gains = {}
    if cider:
        gains = dict(zip(cider[0].images, (cider[1].table - cider[0].table)[:, 0], strict=True))
    pairs = _pairs_of(base, new, reworded).itertuples(index=False)
    worst = nsmallest(EXAMPLES, pairs, lambda p: (gains.get(p.image_id, 0), jaccard(p.base, p.new)))
    return [pair._asdict() | {"cider_change": number(gains.get(pair.image_id))} for pair in worst]
