"""Brings runs onto the images, rows and annotations that they share, so that they can be paired."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress

import pandas as pd

from raycap.ablation.catalog import needs_of
from raycap.metrics.scoring import FROM_CAPTIONER
from raycap.schema import ImageRecord
from raycap.workflows.regression.analysis.measures import Measure, Outcome, measures_of
from raycap.workflows.study.analysis.row_table import object_shape


def with_ids_of(new: Outcome, base: Outcome) -> Outcome:
    """An export numbers its images afresh when some are added, so a file's name comes first."""
    names = new.files["file_name"]
    id_of = pd.Series(names.index, names)[lambda ids: ~ids.index.duplicated(keep="last")]
    named = base.files["file_name"].map(id_of.drop("", errors="ignore")).dropna()
    if (named.index == named).all() or not named.is_unique:
        return base
    return base.renamed({i: f"{i} of the base" for i in base.files.index} | named.to_dict())


def shared_images(runs: Sequence[Outcome]) -> tuple[list[str], list[str]]:
    """Those that all have captioned, and those of them whose file is the same in all."""
    first, *others = (run.originals for run in runs)
    shared = sorted(image for image in first if all(image in other for other in others))
    sizes = pd.concat([run.files["file_size"].reindex(shared) for run in runs], axis=1)
    sizes = sizes.where(sizes > 0)  # imported pairs have none
    return shared, list(compress(shared, ~(sizes.min(axis=1) < sizes.max(axis=1))))


def on_shared_rows(runs: Sequence[Outcome], ids: Sequence[str]) -> list[Outcome]:
    rows = reduce(pd.MultiIndex.intersection, (run.row_index for run in runs))
    rows = rows[rows.get_level_values("image_id").isin(ids)]
    if len({object_shape(run.record) == "boxes" for run in runs}) > 1:
        rows = rows[rows.get_level_values("ablation").map(needs_of) != "instances"]
    return [run.within(ids, rows) for run in runs]


def shared_measures(sides: Sequence[Outcome]) -> dict[str, Sequence[Measure]]:
    """Of runs on their shared rows. Log-probabilities compare only within one model."""
    truth = {
        image: reduce(_annotations, known)
        for image in sides[0].originals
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
    images = reduce(pd.Index.intersection, (side.images for side in sides))
    return [
        replace(side, images=images, table=side.table[side.images.get_indexer(images)])
        for side in sides
    ]
