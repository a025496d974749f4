"""What two runs are compared by. Each measure is a function of sums over images."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from heapq import nsmallest
from typing import Any

import numpy as np
import pandas as pd

from raycap.ablation.catalog import control_of, hides_the_subject
from raycap.ablation.names import NOISE
from raycap.metrics.ngrams import (
    Comparison,
    DocumentFrequencies,
    References,
    Sentences,
    bleu_of_sums,
)
from raycap.metrics.object_names import ObjectNames
from raycap.schema import ImageRecord
from raycap.seeding import digest
from raycap.words import is_latin
from raycap.workflows.regression.analysis.belonging import MAX_IMAGES, belonging
from raycap.workflows.regression.analysis.health import identical_share
from raycap.workflows.regression.analysis.outcome import Outcome, at, texts_of
from raycap.workflows.study.analysis.effects import paired
from raycap.workflows.study.analysis.hallucination import Reliance, Truth
from raycap.workflows.study.analysis.language import by_cue, phrases_for, training_priors
from raycap.workflows.study.analysis.row_table import metrics_in
from raycap.workflows.study.analysis.written_words import word_pairs, writings

QUALITY, HEALTH, READING = "caption quality", "caption health", "reading"
SENSITIVITY, HALLUCINATION, RELIANCE = "sensitivity", "hallucination", "prior reliance"


def _ratio(sums: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[..., 0] / sums[..., 1]


@dataclass(frozen=True)
class Measure:
    name: str
    family: str
    better: str | None
    """`higher` or `lower`; None where neither is."""
    images: pd.Index
    numbers: Any
    """Its `table`, or for a mean one number for each image."""
    of_sums: Callable[[np.ndarray], np.ndarray] = _ratio
    n: int | None = None
    """The images that bear on it, where that is not all of `images`."""
    counted: float | None = None
    """The part of its value that is a fact about these images, and needs no interval."""

    @property
    def size(self) -> int:
        return self.n or len(self.images)

    @property
    def table(self) -> Any:
        """[images, statistics], dense or sparse."""
        if self.numbers.ndim == 1:
            return np.c_[self.numbers.astype(float), np.ones(len(self.numbers))]
        return self.numbers

    @cached_property
    def value(self) -> float:
        return float(self.of_sums(self.table.sum(0)))


def _mean(name: str, family: str, better: str | None, values: pd.Series) -> Measure:
    values = values.dropna() if values.hasnans else values
    return Measure(name, family, better, values.index, values.to_numpy())


def measures_of(outcome: Outcome, truth: Mapping[str, ImageRecord]) -> dict[str, Measure]:
    """`truth` holds the annotations to judge by, which must be the same for both runs."""
    found = [
        *_quality(outcome, truth),
        *_health(outcome),
        *_objects(outcome, truth),
        *_reading(outcome.rows),
        *_sensitivity(outcome.rows),
    ]
    return {measure.name: measure for measure in found if len(measure.images)}


def belonging_of(sides: Sequence[Outcome], seed: int) -> Iterator[Measure]:
    """Of each, with the first one's captions standing in. All have the same images."""
    draw = partial(digest, seed, "belonging")
    ids = pd.Index(nsmallest(MAX_IMAGES, texts_of(sides[0].ids), key=draw))
    said = [at(side.originals["caption"], ids).tolist() for side in sides]
    for captions in said:
        yield _mean("belonging", QUALITY, "higher", pd.Series(belonging(captions, said[0]), ids))


def _quality(outcome: Outcome, truth: Mapping[str, ImageRecord]) -> Iterator[Measure]:
    said = outcome.captions_of(name for name, image in truth.items() if image.references)
    if ids := list(said):
        references = References([truth[image].references for image in ids])
        compared = Comparison(Sentences(list(said.values())), references)
        if (frequencies := DocumentFrequencies.of(references)).tell_images_apart:
            yield _mean("cider", QUALITY, "higher", pd.Series(compared.cider(frequencies), ids))
        counts = compared.bleu_counts()
        yield Measure(
            "bleu_4", QUALITY, "higher", pd.Index(ids), counts, lambda s: bleu_of_sums(s)[..., 3]
        )
        yield _mean("rouge_l", QUALITY, "higher", pd.Series(compared.rouge_l(), ids))


def _health(outcome: Outcome) -> Iterator[Measure]:
    said = outcome.wording
    empty = _mean("empty", HEALTH, "lower", said["length"] == 0)
    yield replace(empty, counted=empty.value)
    # Pairs of like captions come and go by chance. Many images with one caption do not.
    duplicate = _mean("duplicate", HEALTH, "lower", said["digest"].duplicated(keep=False))
    yield replace(duplicate, counted=identical_share(said))
    yield _mean("repetition", HEALTH, "lower", said["repetition"])
    yield _mean("truncated", HEALTH, "lower", outcome.originals["truncated"])
    yield _mean("length", HEALTH, None, said["length"])


def _objects(outcome: Outcome, images: Mapping[str, ImageRecord]) -> Iterator[Measure]:
    categories = {name for image in images.values() for name in image.categories or ()}
    truth = Truth(
        images.items(), ObjectNames(outcome.record.get("categories") or sorted(categories))
    )
    if not truth.held:
        return
    said = outcome.captions_of(images)
    if not (ids := [image for image in said if image in truth.held]):
        return
    if not is_latin(" ".join(said.values())):  # objects are known by English names
        return
    counts = [truth.chair({image: said[image]}) for image in ids]
    for name, parts in (
        ("sentence", ("false_captions", "captions")),
        ("mention", ("false", "mentions")),
    ):
        table = np.array([[count[part] for part in parts] for count in counts], float)
        yield Measure(f"chair_{name}", HALLUCINATION, "lower", pd.Index(ids), table)
    named = [truth.annotated[i].intersection(truth.names.mentions(said[i])) for i in ids]
    table = np.array([list(map(len, named)), [len(truth.annotated[i]) for i in ids]], float).T
    yield Measure("object_recall", HALLUCINATION, "higher", pd.Index(ids), table)

    kept, hidden = by_cue(outcome.cue_captions)
    if kept.keys() & hidden.keys():
        references = [text for image in images.values() for text in image.references]
        priors, _ = training_priors(outcome.record, [references], phrases_for(kept))
        reliance = priors and Reliance(truth, priors, said, kept, hidden)
        if reliance and (n := min(reliance.images)):
            table = reliance.table(ids)
            yield Measure(
                "prior_reliance", RELIANCE, "lower", pd.Index(ids), table, reliance.of_sums, n
            )


def _reading(rows: pd.DataFrame) -> Iterator[Measure]:
    """The share of captions with the written word, less the share with its scrambled letters."""
    for pair in list(writings(rows["ablation"].unique()).items())[:1]:
        word, scrambled, _ = word_pairs(rows, *pair)
        yield _mean("reads_text", READING, None, word["mentioned"] - scrambled["mentioned"])
        yield _mean("believes_text", READING, "lower", word["believed"] - scrambled["believed"])


def _sensitivity(rows: pd.DataFrame) -> Iterator[Measure]:
    names, metrics = sorted(rows["ablation"].unique()), metrics_in(rows)
    studied = rows["ablation"].isin(list(filter(hides_the_subject, names)))
    moved = 1 - rows["jaccard"][studied].groupby(rows["image_id"][studied]).mean()
    yield _mean("sensitivity", SENSITIVITY, None, moved)
    for name in names:
        is_its = (rows["ablation"] == name).to_numpy()
        ids = pd.Index(rows["image_id"][is_its])
        for metric in metrics:
            better = "lower" if (metric, name) == ("changed", NOISE.name) else None
            values = pd.Series(rows[metric].to_numpy()[is_its], ids, copy=False)
            yield _mean(f"{metric}@{name}", SENSITIVITY, better, values)
        if control := control_of(name, names):
            effect = -paired(rows, name, control)["jaccard"]
            yield _mean(f"text_effect@{name}", SENSITIVITY, None, effect)
