"""What a planned run will be able to measure, known before any captioning."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from raycap.ablation.names import Ablation
from raycap.metrics.scoring import METRICS
from raycap.runs.record import Record
from raycap.spec import Gate
from raycap.workflows.regression.analysis.gates import choose_gates, refuse_unusable
from raycap.workflows.regression.analysis.measures import belonging_of, measures_of
from raycap.workflows.regression.analysis.outcome import FILES, Outcome, by_id, tells_truncation
from raycap.workflows.study.analysis.row_table import OF_TARGETS
from raycap.workflows.study.plan import Plan


def check_gates(gates: Sequence[Gate] | None, plan: Plan, record: Record) -> None:
    """Refuses a gate that could never trip."""
    if gates:
        outcome = _foreseen(plan, record)
        measures = measures_of(outcome, outcome.images)
        measures["belonging"] = next(belonging_of([outcome], 0))
        refuse_unusable(gates, choose_gates(gates, measures)[1])


def _foreseen(plan: Plan, record: Record) -> Outcome:
    """Stand-in results of the right shape. Log-probabilities are left out: models differ there."""
    images = {image.image_id: image for image in plan.images}
    pairs = [(p.image.image_id, a.name) for p in plan.rows for a in p.variants.values() if a]
    rows = pd.DataFrame(pairs, columns=["image_id", "ablation"]).assign(group="", area=0.0)
    rows = rows.assign(**dict.fromkeys([*record["metrics"], *OF_TARGETS], 0.0))
    for name in (name for name in record["metrics"] if METRICS[name].needs_references):
        rows[name] = rows[name].where([bool(images[image].references) for image, _ in pairs])
    cues: dict[str, dict[str, str]] = defaultdict(dict)
    for image, name in pairs:
        if Ablation.split(name).is_cue:
            cues[name][image] = ""
    files = by_id(plan.images.table.select(FILES))
    said = {"caption": "a", "truncated": 0.0 if tells_truncation(record) else np.nan}
    return Outcome(record, files, images, pd.DataFrame(said, files.index), rows, cues)
