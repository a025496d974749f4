"""What a planned run will be able to measure, known before any captioning."""

import re
from collections import defaultdict

import pandas as pd

from raycap.analysis.measures import CUE_ABLATIONS, Outcome
from raycap.metrics.scoring import METRICS
from raycap.runs.record import Record
from raycap.tasks.plan import Plan


def foreseen(plan: Plan, record: Record) -> Outcome:
    """Stand-in results of the right shape. `logprob_drop` is left out: models differ in it."""
    images = {planned.image.image_id: planned.image for planned in plan.images}
    pairs = [(p.image.image_id, a.name) for p in plan.images for a in p.variants.values() if a]
    rows = pd.DataFrame(pairs, columns=["image_id", "ablation"]).assign(group="", area=0.0)
    rows = rows.assign(**dict.fromkeys(record["metrics"], 0.0))
    for name in (name for name in record["metrics"] if METRICS[name].needs_references):
        rows[name] = rows[name].where([bool(images[image].references) for image, _ in pairs])
    cues: dict[str, dict[str, str]] = defaultdict(dict)
    for image, name in pairs:
        if re.match(CUE_ABLATIONS, name):
            cues[name][image] = ""
    blank, whole = dict.fromkeys(images, "a"), dict.fromkeys(images, False)
    return Outcome(record, images, blank, whole, rows, cues)
