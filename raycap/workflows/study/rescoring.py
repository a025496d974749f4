"""Redoes the metrics of stored rows. A shard says in its metadata how each was computed."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raycap.metrics.scoring import METRICS, Scorer
from raycap.schema import METRIC_TYPES, RESULTS

SIGNATURES = b"raycap.metrics"


def scored_schema(scorer: Scorer, extra: Sequence[pa.Field] = ()) -> pa.Schema:
    signatures = json.dumps(scorer.signatures, sort_keys=True)
    own = [(name, pa.float64()) for name in scorer.signatures if name not in METRIC_TYPES]
    return pa.schema([*RESULTS, *own, *extra], metadata={SIGNATURES: signatures})


def rescore(rows: pa.Table, scorer: Scorer, references: Sequence[Sequence[str]]) -> pa.Table:
    """The rows under the current schema. Only metrics whose signature differs are computed."""
    stored = json.loads((rows.schema.metadata or {}).get(SIGNATURES, b"{}"))
    outdated = [name for name, now in scorer.signatures.items() if stored.get(name) != now]
    ok = np.flatnonzero(rows["status"].to_numpy(zero_copy_only=False) == "ok")
    columns = {name: rows[name] for name in rows.column_names}
    for name in {*METRICS.parts, *stored} - scorer.signatures.keys():
        columns.pop(name, None)
    if outdated:
        originals, ablated = (rows[name].take(ok).to_pylist() for name in ("original", "ablated"))
        scores = scorer.score(
            originals, ablated, [references[row] for row in ok.tolist()], outdated
        )
        for name, values in scores.items():
            column = np.full(len(rows), None, object)
            column[ok] = values
            columns[name] = pa.array(column, METRIC_TYPES.get(name, pa.float64()))
    known = {*RESULTS.names, *METRICS.parts, *stored}
    schema = scored_schema(scorer, [field for field in rows.schema if field.name not in known])
    arrays = [columns.get(f.name, pa.nulls(len(rows), f.type)) for f in schema]
    return pa.table(arrays, schema=schema)
