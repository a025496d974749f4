"""Redoes the metrics of stored rows. A shard says in its metadata how each was computed."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raycap.metrics.scoring import METRIC_COLUMNS, METRICS, Scorer
from raycap.schema import RESULTS

SIGNATURES = b"raycap.metrics"


def scored_schema(scorer: Scorer, extra: Sequence[pa.Field] = ()) -> pa.Schema:
    signatures = json.dumps(scorer.signatures, sort_keys=True)
    newer = [column for column in METRIC_COLUMNS.items() if column[0] not in RESULTS.names]
    return pa.schema([*RESULTS, *newer, *extra], metadata={SIGNATURES: signatures})


def rescore(rows: pa.Table, scorer: Scorer, references: Sequence[Sequence[str]]) -> pa.Table:
    """The rows under the current schema. Only metrics whose signature differs are computed."""
    stored = json.loads((rows.schema.metadata or {}).get(SIGNATURES, b"{}"))
    outdated = [name for name, now in scorer.signatures.items() if stored.get(name) != now]
    ok = np.flatnonzero(rows["status"].to_numpy(zero_copy_only=False) == "ok")
    columns = {name: rows[name] for name in rows.column_names}
    for name in METRICS.keys() - scorer.signatures.keys():
        columns.pop(name, None)
    if outdated:
        originals, ablated = (rows[name].take(ok).to_pylist() for name in ("original", "ablated"))
        scores = scorer.score(
            originals, ablated, [references[row] for row in ok.tolist()], outdated
        )
        for name, values in scores.items():
            column = np.full(len(rows), None, object)
            column[ok] = values
            columns[name] = pa.array(column, METRIC_COLUMNS[name])
    schema = scored_schema(
        scorer, [f for f in rows.schema if f.name not in {*RESULTS.names, *METRICS}]
    )
    arrays = [columns.get(f.name, pa.nulls(len(rows), f.type)) for f in schema]
    return pa.table(arrays, schema=schema)
