"""A new run against a base: paired differences, and the gates that they trip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raycap.ablation.names import NEED_OBJECTS
from raycap.analysis.intervals import MIN_IMAGES, number, percentile_interval, resampled_sums
from raycap.analysis.measurements import object_shape
from raycap.analysis.measures import Measure, Outcome, measures_of
from raycap.errors import InputError, suggest
from raycap.metrics.scoring import jaccard
from raycap.schema import FORMAT_VERSION, ImageRecord
from raycap.seeding import generator
from raycap.spec import Gate

DEFAULT_GATES = (
    Gate(metric="cider", tolerance=0.02),
    Gate(metric="chair_sentence", tolerance=0.02),
    Gate(metric="empty", tolerance=0.01),
    Gate(metric="duplicate", tolerance=0.05),
    Gate(metric="repetition", tolerance=0.02),
    Gate(metric="truncated", tolerance=0.05),
)
NEEDS = {
    **dict.fromkeys(("cider", "bleu_4", "rouge_l"), "reference captions (--captions)"),
    **dict.fromkeys(("chair_sentence", "chair_mention", "object_recall"), "--instances"),
    "prior_reliance": "keep=*:blackout, object=*:blackout, and priors or references",
}
EXAMPLES = 24


def usable_gates(asked: Sequence[Gate] | None, measures: Mapping[str, Measure]) -> list[Gate]:
    """Each with its direction. One that could never trip is refused, or left out if a default."""
    sizes = {name: measure.n or len(measure.images) for name, measure in measures.items()}
    if asked is None:
        asked = [gate for gate in DEFAULT_GATES if sizes.get(gate.metric, 0) >= MIN_IMAGES]
    gates = []
    for gate in asked:
        if (name := gate.metric) not in measures:
            cause = f"it needs {NEEDS[name]}" if name in NEEDS else suggest(name, measures)
            raise InputError(f"gate {name}: the inputs do not give this metric; {cause}")
        if sizes[name] < MIN_IMAGES:
            raise InputError(
                f"gate {name}: {sizes[name]} images bear on it, and an interval needs {MIN_IMAGES}"
            )
        if not (direction := gate.direction or measures[name].better):
            raise InputError(f"gate {name}: give its `direction`: higher, lower or same")
        gates.append(gate.model_copy(update={"direction": direction}))
    if not gates:
        raise InputError(f"no gate could trip: an interval needs {MIN_IMAGES} images")
    return gates


def compare_outcomes(base: Outcome, new: Outcome, gates: Sequence[Gate] | None) -> dict[str, Any]:
    shared = sorted(base.originals.keys() & new.originals.keys())
    ids = [image for image in shared if not _is_edited(base.images[image], new.images[image])]
    if not ids:
        example = " and ".join(next(iter(side.originals), "none") for side in (base, new))
        cause = "their files differ" if shared else f"such as {example}"
        raise InputError(f"the two runs have no image in common ({cause})")
    rows = base.row_index.intersection(new.row_index)
    rows = rows[rows.get_level_values("image_id").isin(ids)]
    if (object_shape(base.record) == "boxes") != (object_shape(new.record) == "boxes"):
        rows = rows[~rows.get_level_values("ablation").str.startswith(NEED_OBJECTS)]
    truth = {image: _annotations(base.images[image], new.images[image]) for image in ids}
    before, after = (measures_of(side.within(ids, rows), truth) for side in (base, new))
    same_model = "model" in base.record and _revision(base) == _revision(new)
    pairs = {
        name: _on_the_same_images(before[name], measure)
        for name, measure in after.items()
        if name in before and (same_model or not name.startswith("logprob_drop@"))
    }
    seed = new.record["spec"]["seed"]
    results = {name: _difference(*pair, seed) for name, pair in pairs.items()}
    lost = _lost_rows(base, new)
    try:
        usable = usable_gates(gates, {name: pair[1] for name, pair in pairs.items()})
    except InputError:
        if not lost["count"]:
            raise
        # The loss is the cause, and the finding.
        fit = {n: p[1] for n, p in pairs.items() if results[n]["low"] is not None}
        wanted = [gate for gate in gates or DEFAULT_GATES if gate.metric in fit]
        usable = usable_gates(wanted, fit) if wanted else []
    judged = [_judge(gate, results[gate.metric]) for gate in usable]
    reasons = [gate["reason"] for gate in judged if gate["tripped"]]
    if lost["count"]:
        reasons.append(f"lost rows: {lost['count']:,}, such as {' '.join(lost['examples'][0])}")
    return {
        "format_version": FORMAT_VERSION,
        "passed": not reasons,
        "reasons": reasons,
        "gates": judged,
        "lost_rows": lost,
        "images": {"paired": len(ids), "edited": len(shared) - len(ids)},
        "measures": list(results.values()),
        "examples": _examples(base, new, ids, pairs.get("cider")),
    }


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


def _difference(base: Measure, new: Measure, seed: int) -> dict[str, Any]:
    n = min(side.n or len(side.images) for side in (base, new))
    low = high = None
    if n >= MIN_IMAGES:
        # One seed for both sides, so that each resample draws the same images.
        before, after = (
            side.of_sums(resampled_sums(side.table, generator(seed, "compare", new.name)))
            for side in (base, new)
        )
        with np.errstate(invalid="ignore"):
            low, high = percentile_interval(after - before, n)
    return {
        "name": new.name,
        "family": new.family,
        "n": n,
        "base": number(base.value),
        "new": number(new.value),
        "difference": number(new.value - base.value),
        "low": low,
        "high": high,
    }


def _judge(gate: Gate, result: Mapping[str, Any]) -> dict[str, Any]:
    judged = gate.model_dump() | {"tripped": False, "reason": None}
    change, low, high = result["difference"], result["low"], result["high"]
    if result["new"] is None and result["base"] is not None:
        return judged | {"tripped": True, "reason": f"{gate.metric} can no longer be computed"}
    if change is None or low is None:
        return judged
    fell = -change > gate.tolerance and high < 0 and gate.direction != "lower"
    rose = change > gate.tolerance and low > 0 and gate.direction != "higher"
    if not (fell or rose):
        return judged
    reason = (
        f"{gate.metric} {'fell' if fell else 'rose'} from {result['base']:.3f} to "
        f"{result['new']:.3f} (change {low:+.3f} to {high:+.3f}, tolerance {gate.tolerance:g})"
    )
    return judged | {"tripped": True, "reason": reason}


def _lost_rows(base: Outcome, new: Outcome) -> dict[str, Any]:
    """Those that were `ok` and no longer are, and other images that lost their caption."""
    lost = base.row_index.difference(new.row_index).tolist()
    gone = base.originals.keys() - new.originals.keys() - {image for image, _ in lost}
    lost += [(image, "original") for image in sorted(gone)]
    return {"count": len(lost), "examples": [list(row) for row in lost[:EXAMPLES]]}


def _examples(
    base: Outcome, new: Outcome, ids: Sequence[str], cider: tuple[Measure, Measure] | None
) -> list[dict[str, Any]]:
    """The captions that lost most CIDEr-D, or with no references those that changed most."""
    gains = {}
    if cider:
        gains = dict(zip(cider[0].images, (cider[1].table - cider[0].table)[:, 0], strict=True))
    changed = [image for image in ids if base.originals[image] != new.originals[image]]
    changed.sort(key=lambda i: (gains.get(i, 0), jaccard(base.originals[i], new.originals[i])))
    return [
        {
            "image_id": image,
            "file_name": new.images[image].file_name,
            "base": base.originals[image],
            "new": new.originals[image],
            "cider_change": number(gains.get(image)),
        }
        for image in changed[:EXAMPLES]
    ]
