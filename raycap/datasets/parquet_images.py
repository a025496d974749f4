"""Images in the cells of Parquet files, as Hugging Face and img2dataset store them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from raycap import storage
from raycap.datasets.tables import column_name
from raycap.errors import InputError, first_line
from raycap.storage.archives import Ranges

USUAL_COLUMNS = ("image", "jpg", "jpeg", "png", "webp", "img", "image_bytes", "bytes")
NAMING_COLUMNS = ("file_name", "filename", "image_path", "path", "key", "image_id")
MAX_GROUP_BYTES = 4 << 30

_reading_group = threading.Lock()


class Cell(NamedTuple):
    archive: str
    version: str
    """The file's, since a cell has none of its own."""
    group: int
    row: int
    typical_size: int


def is_parquet_file(name: str) -> bool:
    return name.lower().endswith(".parquet")


@contextmanager
def opened(location: str) -> Iterator[pq.ParquetFile]:
    try:
        yield pq.ParquetFile(Ranges(location))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location}: a damaged Parquet file ({first_line(error)})") from None


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def image_column(file: pq.ParquetFile, location: str) -> str | None:
    """The path of its bytes, as `image.bytes`. None if the file holds no images."""
    paths = {}
    for field in file.schema_arrow:
        if _is_bytes(field.type):
            paths[field.name] = field.name
        elif pa.types.is_struct(field.type) and "bytes" in field.type.names:
            paths[field.name] = f"{field.name}.bytes"
    meant = [name for name in paths if column_name(name) in USUAL_COLUMNS] or list(paths)
    if len(meant) > 1:
        raise InputError(f"{location}: both {meant[0]!r} and {meant[1]!r} may hold the images")
    return paths[meant[0]] if meant else None


def _values(table: pa.Table) -> pa.ChunkedArray:
    return table.flatten().column(0)


def row_names(file: pq.ParquetFile, column: str) -> list[str]:
    """From the first column that names every row once, and else the rows' numbers."""
    leaves = {column_name(leaf.path): leaf.path for leaf in file.schema}
    for wanted in (column_name(column.removesuffix(".bytes")) + ".path", *NAMING_COLUMNS):
        if wanted in leaves:
            values = _values(file.read([leaves[wanted]])).to_pylist()
            names = [str(value).lstrip("/") for value in values if value not in (None, "")]
            if len(set(names)) == len(values):
                return names
    return [f"row-{number}" for number in range(file.metadata.num_rows)]


def cells(location: str) -> dict[str, Cell]:
    """By name. No image is read."""
    version, found = storage.describe(location).version, []
    with opened(location) as file:
        if not (column := image_column(file, location)):
            return {}
        for number in range(file.num_row_groups):
            if (group := file.metadata.row_group(number)).total_byte_size > MAX_GROUP_BYTES:
                limit = f"{MAX_GROUP_BYTES >> 30} GB"
                raise InputError(f"{location}: a row group is over {limit}; write smaller ones")
            size = group.total_byte_size // max(1, group.num_rows)
            found += [Cell(location, version, number, row, size) for row in range(group.num_rows)]
        return dict(zip(row_names(file, column), found, strict=True))


@lru_cache(maxsize=2)
def _group(location: str, version: str, number: int) -> pa.ChunkedArray:
    with opened(location) as file:
        return _values(file.read_row_group(number, [image_column(file, location)]))


def read_cell(cell: Cell) -> bytes:
    """A row group is read whole, so cells are best asked for in their stored order."""
    with _reading_group:
        return _group(cell.archive, cell.version, cell.group)[cell.row].as_py() or b""
