"""A table with a row for each box. Only its columns' names can say what the numbers are."""

import re

import numpy as np
import pandas as pd

from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.files import read_unpacked
from raycap.datasets.references import NAME_COLUMNS, image_names
from raycap.datasets.region_files import UNNAMED, Regions
from raycap.datasets.tables import FALSE, column_name, number_column, parse_table, text_column
from raycap.errors import InputError

CORNERS, SIZES, CENTRES = "corners", "sizes", "centres"
# Without `_`. Corners come first, since beside them a width is the image's.
LAYOUTS = [
    (CORNERS, "xmin ymin xmax ymax"),
    (CORNERS, "minx miny maxx maxy"),
    (CORNERS, "x1 y1 x2 y2"),
    (CORNERS, "x0 y0 x1 y1"),
    (CORNERS, "left top right bottom"),
    *((CENTRES, f"{xy} width height") for xy in ("xcenter ycenter", "centerx centery", "cx cy")),
    *((SIZES, f"{xy} width height") for xy in ("x y", "left top", "xmin ymin")),
]
SAME_AS = {"w": "width", "h": "height"}
IN_SHARES = re.compile(r"_(norm|normali[sz]ed|rel|relative|share)$")
CATEGORY_COLUMNS = (
    "category",
    "category_name",
    "class_name",
    "label_name",
    "label",
    "class",
    "name",
)
TEXT_COLUMNS = ("text", "word", "transcription", "utf8_string")
SHARE_DIGITS = 5


def is_box_table(location: str) -> bool:
    return bool(re.search(r"\.([ct]sv|txt|parquet|jsonl|ndjson)(\.gz)?$", location.lower()))


def read_box_table(option: str, location: str, hint: str = "") -> AnnotationFile:
    known = (*CATEGORY_COLUMNS, *TEXT_COLUMNS, "legible", "legibility", "category_id", "class_id")
    table = parse_table(read_unpacked(location), location, [("image_id", *NAME_COLUMNS)], known)
    boxes, are_shares = _boxes(table, location)
    regions = Regions(option, location)
    rows = zip(
        text_column(table, "image_id"),
        image_names(table),
        text_column(table, *CATEGORY_COLUMNS, "category_id", "class_id"),
        text_column(table, *TEXT_COLUMNS),
        text_column(table, "legible", "legibility"),
        boxes,
        strict=True,
    )
    for image_id, name, category, text, legible, box in rows:
        if not (image_id or name):
            regions.file.problems["boxes with no image"] += 1
            continue
        image = regions.file.image(image_id, name)
        image.share_digits = SHARE_DIGITS if are_shares else 0
        if not np.isnan(box).all():  # an empty row says that the image has none
            is_legible = legible.lower() not in (*FALSE, "illegible")
            regions.add_box(image, category or UNNAMED, box.tolist(), text, is_legible)
    return regions.finished()


def _plain(heading: str) -> str:
    name = IN_SHARES.sub("", column_name(heading)).replace("centre", "center")
    name = re.sub(r"^b?box_|_px$|_", "", name)
    return SAME_AS.get(name, name)


def _boxes(table: pd.DataFrame, location: str) -> tuple[np.ndarray, bool]:
    """[rows, 4] of x, y, width and height, and whether they are shares of the image's sides."""
    # `bbox_width` is the box's, also beside the image's `width`.
    headings = {_plain(h): h for h in sorted(table, key=lambda h: "box" in column_name(h))}
    for kind, names in LAYOUTS:  # noqa: B007
        if headings.keys() >= set(names.split()):
            break
    else:
        raise InputError(
            f"{location}: its columns do not say what a box's numbers are; name them "
            "x, y, width, height, or xmin, ymin, xmax, ymax, or x_center, y_center, width, height"
        )
    if "x3" in headings:
        raise InputError(f"{location}: it has four points a box; give xmin, ymin, xmax and ymax")
    chosen = [headings[name] for name in names.split()]
    values = np.column_stack([number_column(table, heading, location) for heading in chosen])
    marked = {bool(IN_SHARES.search(column_name(heading))) for heading in chosen}
    largest, are_shares = np.nanmax(abs(values), initial=0), marked == {True}
    if len(marked) > 1 or (are_shares and largest > 1.5):
        raise InputError(f"{location}: its columns mix pixels with shares of the image")
    if not are_shares and 0 < largest <= 1.5:
        raise InputError(
            f"{location}: its boxes look like shares of the image; if they are, end the four "
            f"columns' names in _norm, as {chosen[0]}_norm"
        )
    if kind == CORNERS:
        values[:, 2:] -= values[:, :2]
    elif kind == CENTRES:
        values[:, :2] -= values[:, 2:] / 2
    return values, are_shares
