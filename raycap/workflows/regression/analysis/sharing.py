"""Brings runs onto the images, rows and annotations that they share, so that they can be paired."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from raycap.ablation.catalog import needs_of
from raycap.metrics.scoring import FROM_CAPTIONER
from raycap.schema import ImageRecord
from raycap.workflows.regression.analysis.measures import Measure, measures_of
from raycap.workflows.regression.analysis.outcome import Outcome, at
from raycap.workflows.study.analysis.row_table import object_shape, places_of


def with_ids_of(new: Outcome, base: Outcome) -> Outcome:
    """An export numbers its images afresh when some are added, so a file's name comes first."""
    names = new.files["file_name"].iloc[::-1]  # of two files with one name, the last counts
    places = places_of(base.files["file_name"], names)
    is_named = (places >= 0) & (base.files["file_name"] != "").to_numpy()
    before, after = base.files.index[is_named], names.index[places[is_named]]
    if before.equals(after) or not after.is_unique:
        return base
    new_ids = dict(zip(before, after, strict=True))
    return base.renamed({i: f"{i} of the base" for i in base.files.index} | new_ids)


def shared_images(runs: Sequence[Outcome]) -> tuple[pd.Index, pd.Index]:
    """Those that all have captioned, and those of them whose file is the same in all."""
    shared = _in_all([run.ids for run in runs])
    if not shared.is_monotonic_increasing:
        shared = shared.sort_values()
    sizes = pd.DataFrame(np.column_stack([at(run.files["file_size"], shared) for run in runs]))
    sizes = sizes.where(sizes > 0)  # imported pairs have none
    return shared, shared[~(sizes.min(axis=1) < sizes.max(axis=1)).to_numpy()]


def _in_all(sets: Sequence[pd.Index]) -> pd.Index:
    """In the order of the first."""
    return reduce(lambda a, b: a if a.equals(b) else a[places_of(a, b) >= 0], sets)


def on_shared_rows(runs: Sequence[Outcome], ids: pd.Index) -> list[Outcome]:
    names = sorted(runs[0].rows["ablation"].unique())
    if len({object_shape(run.record) == "boxes" for run in runs}) > 1:
        names = [name for name in names if needs_of(name) != "instances"]

    def numbered(rows: pd.DataFrame) -> np.ndarray:
        """By image and then by ablation, and -1 for a row that is not wanted."""
        image, ablation = places_of(rows["image_id"], ids), places_of(rows["ablation"], names)
        return np.where((image < 0) | (ablation < 0), -1, image * np.int64(len(names)) + ablation)

    numbers = [numbered(run.rows) for run in runs]
    shared = reduce(np.intersect1d, numbers)
    return [
        run.within(ids, np.intersect1d(its, shared[shared >= 0], return_indices=True)[1])
        for run, its in zip(runs, numbers, strict=True)
    ]


def shared_measures(sides: Sequence[Outcome]) -> dict[str, Sequence[Measure]]:
    """Of runs on their shared rows. Log-probabilities compare only within one model."""
    truth = {
        image: reduce(_annotations, known)
        for image in sides[0].captions_of({image for side in sides for image in side.images})
        if (known := [side.images[image] for side in sides if image in side.images])
    }
    found = [measures_of(side, truth) for side in sides]
    revisions = {side.record.get("model", {}).get("revision") for side in sides}
    is_one_model = len(revisions) == 1 and None not in revisions
    return {
        name: _on_the_same_images([measures[name] for measures in found])
        for name in found[-1]
        if all(name in measures for measures in found)
        and (is_one_model or name.partition("@")[0] not in FROM_CAPTIONER)
    }


def _annotations(earlier: ImageRecord, later: ImageRecord) -> ImageRecord:
    categories = earlier.categories if later.categories is None else later.categories
    return replace(later, references=later.references or earlier.references, categories=categories)


def _on_the_same_images(sides: Sequence[Measure]) -> list[Measure]:
    images = _in_all([side.images for side in sides])
    return [
        side
        if side.images.equals(images)
        else replace(side, images=images, numbers=side.numbers[places_of(images, side.images)])
        for side in sides
    ]
