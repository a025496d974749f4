"""A new run against a base: paired differences, and the gates that they trip."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raycap.ablation.catalog import needs_of
from raycap.errors import InputError
from raycap.metrics.scoring import FROM_CAPTIONER, changed, jaccard
from raycap.schema import FORMAT_VERSION, ImageRecord
from raycap.seeding import generator
from raycap.spec import Gate
from raycap.stats import MIN_IMAGES, number, percentile_interval, resampled_sums
from raycap.workflows.regression.analysis.gates import Change, choose_gates, judge, refuse_unusable
from raycap.workflows.regression.analysis.health import check_health
from raycap.workflows.regression.analysis.measures import (
    Measure,
    Outcome,
    belonging_of,
    measures_of,
)
from raycap.workflows.study.analysis.row_table import object_shape

EXAMPLES = 24
# Base captions that tell their own images apart less well than this cannot stand in.
MIN_BELONGING = 0.5


def compare_outcomes(
    base: Outcome, new: Outcome, gates: Sequence[Gate] | None, baselines: int = 1
) -> dict[str, Any]:
    """`baselines` is the number of comparisons that one verdict rests on."""
    base = _with_ids_of(new, base)
    shared = sorted(base.originals.keys() & new.originals.keys())
    ids = [image for image in shared if not _is_edited(base.images[image], new.images[image])]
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
        result, changes[name] = _difference(*pair, seed, same_captions=not reworded)
        results.append(result)
    judged = judge(usable, changes, baselines)
    reasons = [gate["reason"] for gate in judged if gate["tripped"]]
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
            "added": len(new.images.keys() - base.images.keys()),
            "removed": len(base.images.keys() - new.images.keys()),
        },
        "measures": results,
        "examples": _examples(base, new, reworded, pairs.get("cider")),
    }


def _with_ids_of(new: Outcome, base: Outcome) -> Outcome:
    """An export numbers its images afresh when some are added, so a file's name comes first."""
    id_of = {image.file_name: i for i, image in new.images.items() if image.file_name}
    named = {i: id_of[im.file_name] for i, im in base.images.items() if im.file_name in id_of}
    taken = set(named.values())
    if all(old == now for old, now in named.items()) or len(taken) < len(named):
        return base
    return base.renamed({i: named.get(i, f"{i} of the base") for i in base.images})


def _paired_measures(
    base: Outcome, new: Outcome, ids: Sequence[str], gates: Sequence[Gate] | None, seed: int
) -> tuple[dict[str, tuple[Measure, Measure]], tuple[str, ...]]:
    """Also the default gates that are not needed."""
    rows = base.row_index.intersection(new.row_index)
    rows = rows[rows.get_level_values("image_id").isin(ids)]
    if (object_shape(base.record) == "boxes") != (object_shape(new.record) == "boxes"):
        rows = rows[rows.get_level_values("ablation").map(needs_of) != "instances"]
    truth = {image: _annotations(base.images[image], new.images[image]) for image in ids}
    sides = [side.within(ids, rows) for side in (base, new)]
    before, after = (measures_of(side, truth) for side in sides)
    same_model = "model" in base.record and _revision(base) == _revision(new)
    pairs = {
        name: _on_the_same_images(before[name], measure)
        for name, measure in after.items()
        if name in before and (same_model or name.partition("@")[0] not in FROM_CAPTIONER)
    }
    # References say more, and can tell which of the two runs is the wrong one.
    judged_by_cider = pairs["cider"][1].size if "cider" in pairs else 0
    has_references = judged_by_cider >= max(MIN_IMAGES, len(ids) / 2)
    is_wanted = any(gate.metric == "belonging" for gate in gates) if gates else not has_references
    if not is_wanted:
        return pairs, ("belonging",)
    if (own := belonging_of(sides[0], sides[0], seed)).value >= MIN_BELONGING:
        pairs["belonging"] = own, belonging_of(sides[1], sides[0], seed)
    return pairs, ()


def _revision(outcome: Outcome) -> str | None:
    return outcome.record.get("model", {}).get("revision")


def _is_edited(one: ImageRecord, other: ImageRecord) -> bool:
    return bool(one.file_size and other.file_size) and one.file_size != other.file_size


def _annotations(base: ImageRecord, new: ImageRecord) -> ImageRecord:
    categories = base.categories if new.categories is None else new.categories
    return replace(new, references=new.references or base.references, categories=categories)


def _on_the_same_images(base: Measure, new: Measure) -> tuple[Measure, Measure]:
    images = base.images.intersection(new.images)
    one, other = (
        replace(side, images=images, table=side.table[side.images.get_indexer(images)])
        for side in (base, new)
    )
    return one, other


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
    base: Outcome, new: Outcome, reworded: Sequence[str], cider: tuple[Measure, Measure] | None
) -> list[dict[str, Any]]:
    """The captions that lost most CIDEr-D, or with no references those that changed most."""
    gains = {}
    if cider:
        gains = dict(zip(cider[0].images, (cider[1].table - cider[0].table)[:, 0], strict=True))
    worst = sorted(
        reworded, key=lambda i: (gains.get(i, 0), jaccard(base.originals[i], new.originals[i]))
    )
    return [
        {
            "image_id": image,
            "file_name": new.images[image].file_name,
            "base": base.originals[image],
            "new": new.originals[image],
            "cider_change": number(gains.get(image)),
        }
        for image in worst[:EXAMPLES]
    ]
