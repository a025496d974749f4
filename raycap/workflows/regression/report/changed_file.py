"""changed.parquet: every image whose caption changed, or that helped to trip a gate."""

import pyarrow as pa

from raycap.runs.folder import parquet_bytes
from raycap.schema import Row

NAME, MARK = "changed.parquet", "raycap.changed"
TEXTS = ("run", "image_id", "file_name", "base", "new")
SCHEMA = pa.schema(
    [*((name, pa.string()) for name in TEXTS), ("gates", pa.list_(pa.string()))], {MARK: "1"}
)
IS_OURS = {NAME: lambda stored: MARK.encode() in stored}


def of(rows: list[Row]) -> dict[str, bytes]:
    return {NAME: parquet_bytes(pa.Table.from_pylist(rows, SCHEMA))}
