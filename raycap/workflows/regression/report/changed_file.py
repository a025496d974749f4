"""changed.parquet: every image whose caption changed, or that helped to trip a gate."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from raycap.runs.folder import parquet_bytes

NAME, MARK = "changed.parquet", "raycap.changed"
TEXTS = ("run", "image_id", "file_name", "base", "new")
SCHEMA = pa.schema(
    [*((name, pa.string()) for name in TEXTS), ("gates", pa.list_(pa.string()))], {MARK: "1"}
)
IS_OURS = {NAME: lambda stored: MARK.encode() in stored}


def of(by_run: Mapping[str, pd.DataFrame]) -> dict[str, bytes]:
    named = (rows.assign(run=run) for run, rows in by_run.items() if len(rows))
    tables = [
        pa.table([pa.array(rows[its.name], its.type) for its in SCHEMA], schema=SCHEMA)
        for rows in named
    ]
    return {NAME: parquet_bytes(pa.concat_tables([SCHEMA.empty_table(), *tables]))}
