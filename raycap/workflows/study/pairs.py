"""Anyone's captions, as pairs to score or as results to evaluate."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raycap.datasets.annotations import canonical_id
from raycap.datasets.caption_cells import one_caption_by_row
from raycap.datasets.files import read_unpacked
from raycap.datasets.formats import read_annotations
from raycap.datasets.groups import group_name
from raycap.datasets.matching import match
from raycap.datasets.tables import flag_column, number_column, parse_table, read_table, text_column
from raycap.errors import InputError
from raycap.schema import RESULTS, ImageRecord

IMAGE_COLUMNS = ("image_id", "file_name")
OPTIONAL = (
    "group",
    "ablation",
    "status",
    "reason",
    "area",
    "logprob_drop",
    "truncated",
    "identical",
)
RESULT_COLUMNS = ("caption", "generated_text")
UNNAMED_ABLATION = "ablated"
# Any other status is a failure: there are too many ways to name one.
_OK = "ok okay success successful succeeded done complete completed finished passed true 200"
STATUSES = dict.fromkeys(["", *_OK.split()], "ok") | {"skip": "skipped", "skipped": "skipped"}
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")


def read_pairs(location: str) -> pa.Table:
    """The columns of a run's rows that the file has, and then its own."""
    table = read_table(location, [IMAGE_COLUMNS, "original", "ablated"], OPTIONAL)
    text = {name: text_column(table, name) for name in ("group", "ablation", "status", "reason")}
    original, ablated = (one_caption_by_row(table, location, [n]) for n in ("original", "ablated"))
    outcomes = list(map(_outcome, text["status"], text["reason"], original, ablated))
    ids, names = _identify(table, location)
    if any(text["ablation"]) and "" in text["ablation"]:  # such as a row of totals
        raise InputError(
            f"{location}: the row of {ids[text['ablation'].index('')]!r} has no ablation"
        )
    columns: dict[str, list[Any]] = {
        "image_id": ids,
        "file_name": names,
        "group": [group_name(label) or "unknown" for label in text["group"]],
        "ablation": [name.lower() or UNNAMED_ABLATION for name in text["ablation"]],
        "status": [status for status, _ in outcomes],
        "reason": [reason or None for _, reason in outcomes],
        "original": original,
        "ablated": ablated,
    }
    arrays = {name: pa.array(values, pa.string()) for name, values in columns.items()}
    for name in {"area", "logprob_drop"}.intersection(table):
        arrays[name] = pa.array(number_column(table, name, location), from_pandas=True)
    for name in {"truncated", "identical"}.intersection(table):
        arrays[name] = pa.array(flag_column(table, name, location))
    if "area" in arrays and np.any(abs(arrays["area"].to_numpy(zero_copy_only=False) - 0.5) > 0.5):
        raise InputError(f"{location}: area is a share of the image, from 0 to 1")
    _refuse_repeats(location, image=ids, ablation=columns["ablation"])
    groups = pd.Series(columns["group"]).groupby(np.array(ids)).nunique()
    if (groups > 1).any():
        raise InputError(f"{location}: image {groups.idxmax()} is in more than one group")
    for name in table.columns.difference(list(arrays), sort=False):
        kept_as = str(name)
        while kept_as in RESULTS.names or kept_as in arrays:
            kept_as = f"input_{kept_as}"
        arrays[kept_as] = _extra_column(table, name)
    return pa.table(arrays)


def _outcome(stated: str, reason: str, *captions: str | None) -> tuple[str, str]:
    """A row's status, and the reason for it."""
    status = STATUSES.get(stated.lower().removesuffix(".0").rstrip(".!"), "error")
    if status == "error" and stated.lower() != "error":
        return status, reason or f"its status is {stated:.100}"
    if status == "ok" and None in captions:
        return "error", reason or "a caption is missing"
    return status, reason


def _extra_column(table: pd.DataFrame, name: str) -> pa.Array:
    try:
        array = pa.array(table[name], from_pandas=True)
        if not pa.types.is_string(array.type):
            return array
    except (pa.ArrowException, OverflowError):  # a mix of types is kept as text
        pass
    cells = text_column(table, name)
    if any(cells) and all(_PLAIN_NUMBER.fullmatch(cell) for cell in cells if cell):
        return pa.array(pd.to_numeric([cell or None for cell in cells]), from_pandas=True)
    return pa.array(cells, pa.string())


def read_results(location: str) -> tuple[list[ImageRecord], list[str]]:
    """A COCO results file, or any table of one caption an image."""
    data = read_unpacked(location)
    if re.search(rb'"annotations"\s*:\s*\[', data):
        raise InputError(
            f"{location}: these are annotations; results are a list of image_id and caption"
        )
    required = [IMAGE_COLUMNS, RESULT_COLUMNS]
    table = parse_table(data, location, required, ["status"], numbered=RESULT_COLUMNS)
    ids, names = _identify(table, location)
    _refuse_repeats(location, image=ids)
    captions = one_caption_by_row(table, location, RESULT_COLUMNS)
    for image, stated, caption in zip(ids, text_column(table, "status"), captions, strict=True):
        status, reason = _outcome(stated, "", caption)
        if status != "ok":  # scoring it as empty, or leaving it out, would each bend the score
            raise InputError(
                f"{location}: image {image} has no result ({reason or status}); remove its row, "
                "or give it an empty caption"
            )
    return list(map(ImageRecord, ids, names)), [caption or "" for caption in captions]


def _identify(table: pd.DataFrame, location: str) -> tuple[list[str], list[str]]:
    if table.empty:
        raise InputError(f"{location}: it has no rows")
    ids, names = (text_column(table, column) for column in IMAGE_COLUMNS)
    ids = [canonical_id(image_id) or name for image_id, name in zip(ids, names, strict=True)]
    if ids[-1].lower().rstrip(":") in TOTALS:
        raise InputError(f"{location}: its last row, {ids[-1]!r}, is no image's; remove it")
    if "" in ids:
        raise InputError(f"{location}: row {ids.index('') + 1} names no image")
    return ids, names


def _refuse_repeats(location: str, **columns: Sequence[str]) -> None:
    keys = pd.DataFrame(columns)
    if len(repeats := keys[keys.duplicated()]):
        which = " with ".join(f"{name} {value}" for name, value in repeats.iloc[0].items())
        raise InputError(f"{location}: {which} occurs more than once")


def attach_references(images: Sequence[ImageRecord], location: str) -> None:
    """Sets each image's references from a caption file: by file name if both have one."""
    file = read_annotations("captions", location)
    by_id = {listed.image_id: listed for listed in file.images.values()}
    found = {
        i.image_id: by_id[i.image_id] for i in images if not i.file_name and i.image_id in by_id
    }
    # An id that is no id of the file's may be a name, unless other ids show that it is not.
    names = {i.image_id: i.file_name or i.image_id for i in images if i.file_name or not found}
    if names:
        ids = {image.image_id: image.file_name for image in images if image.file_name}
        matched = match(file, list(dict.fromkeys(names.values())), ids, "the captioned images")
        found |= {image_id: matched[name] for image_id, name in names.items() if name in matched}
    for image in images:
        image.references = found[image.image_id].items if image.image_id in found else []
