"""`--by`: the results and verdicts within each value of a column, and tests between them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from raycap.datasets.tables import column_name
from raycap.errors import InputError, suggest
from raycap.runs.folder import RunFolder
from raycap.schema import ImageRecord
from raycap.stats import Estimate, differ, holm
from raycap.workflows.study.analysis.descriptive import describe, jaccard_floor
from raycap.workflows.study.analysis.effects import text_effects
from raycap.workflows.study.analysis.hypothesis import ALPHA, as_verdict
from raycap.workflows.study.analysis.row_table import places_of
from raycap.workflows.study.analysis.verdicts import corrected, hypotheses
from raycap.workflows.study.analysis.written_words import written_words

MAX_SLICES = 50
NO_VALUE = "(none)"


def slice_labels(images: Iterable[ImageRecord], by: Sequence[str]) -> dict[str, list[str]]:
    """By column, each image's value. Values that differ only in case are one, spelt as most are."""
    cells, known = {column_name(column): list[str]() for column in by}, set[str]()
    for image in images if by else ():
        known.update(image.columns)
        for column, values in cells.items():
            values.append(sys.intern({"group": image.group, **image.columns}.get(column, NO_VALUE)))
    found = {}
    for column, values in cells.items():
        if set(values) == {NO_VALUE}:
            hint = suggest(column, known) if known else "give a table that has it as --groups"
            raise InputError(f"--by: no image has a value for {column!r}; {hint}")
        commonest = sorted(Counter(values).items(), key=lambda item: item[::-1])
        spelling = {value.casefold(): value for value, _ in commonest}
        if len(spelling) > MAX_SLICES:
            raise InputError(f"--by {column}: it has over {MAX_SLICES} values; put them in bands")
        found[column] = [spelling[value.casefold()] for value in values]
    return found


def slices(
    rows: pd.DataFrame, folder: RunFolder, by: Sequence[str], seed: int, level: float
) -> list[dict[str, Any]]:
    """For each column. `level` allows for stopping on the data."""
    if not by:
        return []
    labels = slice_labels(folder.each_image(without=["instances"]), by)
    places = places_of(rows["image_id"], folder.image_ids().to_pandas())
    return [
        _sliced(rows, column, np.array([*values, None], object)[places], seed, level)
        for column, values in labels.items()
    ]


def _sliced(
    rows: pd.DataFrame, column: str, labels: np.ndarray, seed: int, level: float
) -> dict[str, Any]:
    """The verdicts of all slices are one family."""
    parts = dict(iter(rows.groupby(labels)))
    found = [
        (value, name, hypothesis)
        for value, some in parts.items()
        for name, hypothesis in hypotheses(some).items()
        if hypothesis.effect.n
    ]
    verdicts, floor = defaultdict(list), jaccard_floor(rows)
    estimates: dict[tuple[str, str], list[Estimate]] = defaultdict(list)
    for (value, name, hypothesis), p in zip(found, corrected([h for *_, h in found]), strict=True):
        p = p and min(1, p * ALPHA / level)
        verdicts[value].append(as_verdict(name, hypothesis, p, floor, level))
        if hypothesis.enough:
            estimates[name, hypothesis.measure].append(hypothesis.effect)
    slices = [
        {
            "value": value,
            "images": some["image_id"].nunique(),
            "verdicts": verdicts[value],
            "written_words": written_words(some),
            "results": describe(some, seed),
            "text_effects": text_effects(some, {}, seed),
        }
        for value, some in parts.items()
    ]
    means: dict[tuple[str, str], list[Estimate]] = defaultdict(list)
    for cell in (cell for one in slices for cell in one["results"] if cell["group"] == "all"):
        for metric, m in cell["metrics"].items():
            mean = Estimate(m["n"], m["mean"], m["low"], m["high"], freedom=m["n"] - 1)
            means[cell["ablation"], metric].append(mean)
    tests = {"verdict_tests": _tests(estimates), "result_tests": _tests(means)}
    return {"column": column, "slices": slices, **tests}


def _tests(estimates: Mapping[tuple[str, str], list[Estimate]]) -> list[dict[str, Any]]:
    ps = {key: p for key, its in estimates.items() if (p := differ(its)) is not None}
    return [
        {"name": name, "measure": measure, "p": p, "p_adjusted": adjusted}
        for ((name, measure), p), adjusted in zip(ps.items(), holm(list(ps.values())), strict=True)
    ]
