"""Brings runs onto the images, rows and annotations that they share, so that they can be paired."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import pandas as pd

from raycap.ablation.catalog import needs_of
from raycap.metrics.scoring import FROM_CAPTIONER
from raycap.schema import ImageRecord
from raycap.workflows.regression.analysis.measures import Measure, Outcome, measures_of
from raycap.workflows.study.analysis.row_table import object_shape


def with_ids_of(new: Outcome, base: Outcome) -> Outcome:
    """An export numbers its images afresh when some are added, so a file's name comes first."""
    id_of = {image.file_name: i for i, image in new.images.items() if image.file_name}
    named = {i: id_of[im.file_name] for i, im in base.images.items() if im.file_name in id_of}
    taken = set(named.values())
    if all(old == now for old, now in named.items()) or len(taken) < len(named):
        return base
    return base.renamed({i: named.get(i, f"{i} of the base") for i in base.images})


def shared_images(runs: Sequence[Outcome]) -> tuple[list[str], list[str]]:
    """Those that all have captioned, and those of them whose file is the same in all."""
    shared = sorted(set.intersection(*(set(run.originals) for run in runs)))
    sizes = ({run.images[image].file_size for run in runs} - {0} for image in shared)
    return shared, [image for image, its in zip(shared, sizes, strict=True) if len(its) < 2]


def on_shared_rows(runs: Sequence[Outcome], ids: Sequence[str]) -> list[Outcome]:
    rows = reduce(pd.MultiIndex.intersection, (run.row_index for run in runs))
    rows = rows[rows.get_level_values("image_id").isin(ids)]
    if len({object_shape(run.record) == "boxes" for run in runs}) > 1:
        rows = rows[rows.get_level_values("ablation").map(needs_of) != "instances"]
    return [run.within(ids, rows) for run in runs]


def shared_measures(sides: Sequence[Outcome]) -> dict[str, Sequence[Measure]]:
    """Of runs on their shared rows. Log-probabilities compare only within one model."""
    truth = {
        i: reduce(_annotations, (side.images[i] for side in sides)) for i in sides[0].originals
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
