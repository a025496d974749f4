"""The records that raycap passes around, and the columns that it stores."""

from collections.abc import Iterable
from dataclasses import MISSING, Field, dataclass, field, fields
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

FORMAT_VERSION = 1

Pixels = np.ndarray
"""uint8 [height, width, 3], RGB."""

Row = dict[str, Any]
Box = tuple[float, float, float, float]
"""x, y, width, height"""

GROUPS = ("A", "B", "C", "text", "unknown")
NO_ABLATION = "none"
"""The `ablation` of the one row of an image to which no ablation applies."""

PASSED, TRIPPED, UNDECIDED = "passed", "tripped", "undecided"
"""The states of a gate."""

CERTAIN = "certain"
"""The `orientation` of an image whose annotations fit it in only one way."""

METRIC_TYPES = {
    "changed": pa.bool_(),
    "jaccard": pa.float64(),
    "logprob_drop": pa.float64(),
    "token_shift": pa.float64(),
    "embedding": pa.float64(),
    "tree_lstm": pa.float64(),
    "bleu_diff": pa.float64(),
    "cider_diff": pa.float64(),
}

RESULTS = pa.schema(
    {
        "image_id": pa.string(),
        "file_name": pa.string(),
        "group": pa.string(),
        "ablation": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "area": pa.float64(),
        "original": pa.string(),
        "ablated": pa.string(),
        "truncated": pa.bool_(),
        "identical": pa.bool_(),
        **METRIC_TYPES,
        "target": pa.string(),
        "mentioned": pa.bool_(),
        "target_lift": pa.float64(),
        "pixel_change": pa.float64(),
        "edge_density": pa.float64(),
        "key": pa.string(),
        "retry": pa.bool_(),
        "outside_boxes": pa.int32(),
        "from_box": pa.bool_(),
        "orientation": pa.string(),
        "original_tokens": pa.list_(pa.int32()),
        "original_logprob": pa.float64(),
        "original_token_logprobs": pa.list_(pa.float64()),
        "original_truncated": pa.bool_(),
    }
)
FOR_RESUMING = ("key", "retry", "original_tokens", "original_logprob", "original_token_logprobs")
"""The columns that no analysis reads."""


def metric_columns(scored: Iterable[str]) -> list[str]:
    """Those that every run has, and then those of its plug-ins."""
    return list(dict.fromkeys([*METRIC_TYPES, *scored]))


def job_schema(**columns: pa.DataType) -> pa.Schema:
    """The rows of a job other than the study."""
    shared = [RESULTS.field(name) for name in ("status", "reason", "key", "retry")]
    return pa.schema([*columns.items(), *shared])


class TextBox(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    legible: bool = True
    text: str = ""

    def touches(self, size: tuple[float, float] = (np.inf, np.inf)) -> bool:
        """Whether any of the box lies in an image of this width and height."""
        return -self.width < self.x < size[0] and -self.height < self.y < size[1]


class Instance(NamedTuple):
    """An object's mask: flat x, y polygons, or else COCO's compressed run-length string."""

    category: str
    polygons: list[np.ndarray]
    rle: str = ""
    is_box: bool = False

    @property
    def is_faulty(self) -> bool:
        """The object is there, but its outline could not be read."""
        return not (self.polygons or self.rle)


@dataclass(slots=True)
class ImageRecord:
    """One file under `--images`, with all that the annotations say about it."""

    image_id: str
    file_name: str
    file_size: int = 0
    version: str = ""
    """The file's ETag or modification time."""
    sizes: list[tuple[int, int]] = field(default_factory=list)
    """Each distinct annotated (width, height). More than one is a contradiction."""
    group: str = "unknown"
    boxes: list[TextBox] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    categories: list[str] | None = None
    """The annotated objects, those without a usable mask too. None: never checked for objects."""
    references: list[str] = field(default_factory=list)
    legible_words: list[str] = field(default_factory=list)
    matched_words: list[str] = field(default_factory=list)
    upright: bool = False
    """Whether it was annotated after EXIF rotation, which its size cannot always tell."""
    exif: str = ""
    """`upright` or `stored`, as the user chose for images whose size does not tell."""
    has_faulty_text: bool = False
    """Whether it has text whose box could not be read."""
    prompt: str = ""
    """Its own question, in place of the run's prompt."""
    columns: dict[str, str] = field(default_factory=dict)
    """Its other cells in the `--groups` table."""
    member: Any = None
    """Its place in an archive. Not stored."""


_WORDS = pa.list_(pa.string())
_BOX = [(name, pa.float64()) for name in ("x", "y", "width", "height")]
_MASK = [("polygons", pa.list_(pa.list_(pa.float64()))), ("rle", pa.string())]
MANIFEST = pa.schema(
    {
        "image_id": pa.string(),
        "file_name": pa.string(),
        "file_size": pa.int64(),
        "version": pa.string(),
        "sizes": pa.list_(pa.list_(pa.int32())),
        "group": pa.string(),
        "boxes": pa.list_(pa.struct([*_BOX, ("legible", pa.bool_()), ("text", pa.string())])),
        "instances": pa.list_(
            pa.struct([("category", pa.string()), *_MASK, ("is_box", pa.bool_())])
        ),
        "categories": _WORDS,
        "references": _WORDS,
        "legible_words": _WORDS,
        "matched_words": _WORDS,
        "upright": pa.bool_(),
        "exif": pa.string(),
        "has_faulty_text": pa.bool_(),
        "prompt": pa.string(),
        "columns": pa.map_(pa.string(), pa.string()),
    }
)
_LISTS = ("sizes", "boxes", "instances", "references", "legible_words", "matched_words")


def image_records(batch: pa.RecordBatch) -> list[ImageRecord]:
    """From some of the manifest's columns."""
    columns: dict[str, list[Any]] = {"image_id": [""] * len(batch)}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in _LISTS and not len(column.flatten()):
            continue  # as most are, in a set with no annotations
        columns[name] = _instances(column) if name == "instances" else column.to_pylist()
    whole = (columns.get(its.name) or _defaults(its, len(batch)) for its in fields(ImageRecord))
    images = list(map(ImageRecord, *whole))
    for image in images:
        if image.sizes:
            image.sizes = [(width, height) for width, height in image.sizes]
        if image.boxes:
            image.boxes = [TextBox(**box) for box in image.boxes]  # type: ignore[arg-type]
        image.columns = dict(image.columns)
        # A manifest with no such column is of rows that took the stored pixels where those fitted.
        if "exif" not in columns and image.sizes and not image.upright:
            image.exif = "stored"
    return images


def _defaults(its: Field[Any], count: int) -> list[Any]:
    if its.default_factory is MISSING:
        return [its.default] * count
    return [its.default_factory() for _ in range(count)]


def _instances(column: pa.ListArray) -> list[list[Instance]]:
    """Their points go straight to NumPy, since they are most of a manifest."""

    def grouped(items: Iterable[Any], lists: pa.ListArray) -> list[list[Any]]:
        waiting = iter(items)
        return [list(islice(waiting, count)) for count in lists.value_lengths().to_pylist()]

    found = column.flatten()
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    rings = (polygons := parts.pop("polygons")).flatten()
    points = np.split(rings.flatten().to_numpy().copy(), rings.value_lengths().to_numpy().cumsum())
    lists = {name: part.to_pylist() for name, part in parts.items()}
    lists["polygons"] = grouped(points, polygons)
    rows = zip(*lists.values(), strict=True)
    return grouped((Instance(**dict(zip(lists, row, strict=True))) for row in rows), column)
