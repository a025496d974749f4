"""What two runs are compared by. Each measure is a function of sums over images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.catalog import control_of, hides_the_subject, where_ablation
from raycap.ablation.names import NOISE, Ablation
from raycap.captioners.user_class import USER_CLASS
from raycap.metrics.ngrams import (
    Comparison,
    DocumentFrequencies,
    References,
    Sentences,
    bleu_of_sums,
)
from raycap.metrics.object_names import ObjectNames
from raycap.runs.folder import MANIFEST_FILE, RunFolder, by_image, captions_in, last_captions
from raycap.runs.record import Record
from raycap.schema import NO_ABLATION, ImageRecord, metric_columns
from raycap.seeding import digest
from raycap.words import is_latin
from raycap.workflows.regression.analysis.belonging import MAX_IMAGES, belonging
from raycap.workflows.regression.analysis.health import (
    health_shares,
    identical_share,
    tally_rows,
    wording,
)
from raycap.workflows.study.analysis.effects import paired
from raycap.workflows.study.analysis.hallucination import Reliance, Truth
from raycap.workflows.study.analysis.language import by_cue, phrases_for, training_priors
from raycap.workflows.study.analysis.row_table import (
    as_numbers,
    metrics_in,
    study_shards,
    target_numbers,
)
from raycap.workflows.study.analysis.written_words import word_pairs, writings

FILES = ["image_id", "file_name", "file_size"]
QUALITY, HEALTH, READING = "caption quality", "caption health", "reading"
SENSITIVITY, HALLUCINATION, RELIANCE = "sensitivity", "hallucination", "prior reliance"


@dataclass
class Outcome:
    """What a run found, in as little memory as a comparison needs."""

    record: Record
    files: pd.DataFrame
    """Every image's `file_name` and `file_size`, by id."""
    images: Mapping[str, ImageRecord]
    """The annotated ones."""
    originals: dict[str, str]
    truncated: pd.Series
    """Whether the original hit the token limit. Unknown for scored pairs."""
    rows: pd.DataFrame
    """The `ok` rows: image_id, ablation and the metrics."""
    cue_captions: dict[str, dict[str, str]]
    """By ablation and image id, the captions that `prior_reliance` needs."""
    errors: list[tuple[str, str]] = field(default_factory=list)
    """The image id and ablation of each row that was planned and not got."""
    tally: Counter[str] = field(default_factory=Counter)
    """Counts of rows, for `health`."""

    @classmethod
    def of(cls, folder: RunFolder) -> Outcome:
        record, cue_captions = folder.stored_record(), dict[str, dict[str, str]]()
        tables, originals, cut, errors, tally = [], [], [], [], Counter[str]()
        for shard in study_shards(folder, record):
            originals.append(captions_in(shard))
            cut.append(shard.select(["image_id", "original_truncated"]).drop_null())
            ok = shard.filter((pc.field("status") == "ok") & (pc.field("ablation") != NO_ABLATION))
            numbers = as_numbers(ok, [*metric_columns(record["metrics"]), "area", "pixel_change"])
            numbers |= target_numbers(ok)
            tables.append(pa.table({n: ok[n] for n in ("image_id", "ablation", "group")} | numbers))
            cues = ok.filter(where_ablation(ok, lambda name: Ablation.split(name).is_cue))
            for row in cues.select(["ablation", "image_id", "ablated"]).to_pylist():
                cue_captions.setdefault(row["ablation"], {})[row["image_id"]] = row["ablated"]
            errors += _pairs(shard.filter(pc.field("status") == "error"), "image_id", "ablation")
            tally += tally_rows(shard)
        truncated = pa.concat_tables(cut).to_pandas().drop_duplicates("image_id", keep="last")
        truncated = truncated.set_index("image_id")["original_truncated"]
        return cls(
            record,
            files_of(folder.read_table(MANIFEST_FILE, FILES)),
            folder.images(without=["instances"], annotated=True),
            by_image(last_captions(originals)),
            truncated if tells_truncation(record) else truncated[:0],
            pa.concat_tables(tables).to_pandas(),
            cue_captions,
            errors,
            tally,
        )

    @property
    def health(self) -> dict[str, float]:
        return health_shares(list(self.originals.values()), self.tally)

    def renamed(self, new_id: Mapping[str, str]) -> Outcome:
        """With other ids for its images."""

        def keyed(by_id: Mapping[str, Any]) -> dict[str, Any]:
            return {new_id[image]: value for image, value in by_id.items()}

        return replace(
            self,
            files=self.files.rename(index=new_id),
            images=keyed(self.images),
            originals=keyed(self.originals),
            truncated=self.truncated.rename(index=new_id),
            rows=self.rows.assign(image_id=self.rows["image_id"].map(new_id)),
            cue_captions={name: keyed(its) for name, its in self.cue_captions.items()},
            errors=[(new_id[image], ablation) for image, ablation in self.errors],
        )

    def within(self, ids: Sequence[str], rows: pd.MultiIndex) -> Outcome:
        """Only these images, and these (image id, ablation) rows."""
        kept = self.rows[self.row_index.isin(rows)].sort_values(["image_id", "ablation"])
        cues = {
            name: {image: text for image, text in captions.items() if (image, name) in rows}
            for name, captions in self.cue_captions.items()
        }
        originals = {image: self.originals[image] for image in ids}
        return Outcome(self.record, self.files, self.images, originals, self.truncated, kept, cues)

    @property
    def row_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(self.rows[["image_id", "ablation"]])


def files_of(manifest: pa.Table) -> pd.DataFrame:
    return manifest.select(FILES).to_pandas().set_index("image_id")


def tells_truncation(record: Record) -> bool:
    """A user's class returns bare text."""
    name = record.get("model", {}).get("name", "")
    is_registered = f"captioner {name.partition('://')[0]}" in record.get("plugins", {})
    return not (is_registered or USER_CLASS.fullmatch(name))


def _pairs(rows: pa.Table, first: str, second: str) -> list[tuple[Any, Any]]:
    return list(zip(rows[first].to_pylist(), rows[second].to_pylist(), strict=True))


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
    table: Any
    """[images, statistics], dense or sparse."""
    of_sums: Callable[[np.ndarray], np.ndarray] = _ratio
    n: int | None = None
    """The images that bear on it, where that is not all of `images`."""
    counted: float | None = None
    """The part of its value that is a fact about these images, and needs no interval."""

    @property
    def size(self) -> int:
        return self.n or len(self.images)

    @property
    def value(self) -> float:
        return float(self.of_sums(self.table.sum(0)))


def _mean(name: str, family: str, better: str | None, values: pd.Series) -> Measure:
    values = values.dropna().astype(float)
    return Measure(name, family, better, values.index, np.c_[values, np.ones(len(values))])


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


def belonging_of(outcome: Outcome, base: Outcome, seed: int) -> Measure:
    """Both have the same images."""
    ids = nsmallest(MAX_IMAGES, base.originals, key=lambda image: digest(seed, "belonging", image))
    captions, stand_ins = ([side.originals[image] for image in ids] for side in (outcome, base))
    return _mean("belonging", QUALITY, "higher", pd.Series(belonging(captions, stand_ins), ids))


def _quality(outcome: Outcome, truth: Mapping[str, ImageRecord]) -> Iterator[Measure]:
    if ids := [image for image in outcome.originals if image in truth and truth[image].references]:
        references = References([truth[image].references for image in ids])
        compared = Comparison(Sentences([outcome.originals[image] for image in ids]), references)
        if (frequencies := DocumentFrequencies.of(references)).tell_images_apart:
            yield _mean("cider", QUALITY, "higher", pd.Series(compared.cider(frequencies), ids))
        counts = compared.bleu_counts()
        yield Measure(
            "bleu_4", QUALITY, "higher", pd.Index(ids), counts, lambda s: bleu_of_sums(s)[..., 3]
        )
        yield _mean("rouge_l", QUALITY, "higher", pd.Series(compared.rouge_l(), ids))


def _health(outcome: Outcome) -> Iterator[Measure]:
    said = pd.Series(outcome.originals, dtype="str").map(wording)
    empty = _mean("empty", HEALTH, "lower", said == "")
    yield replace(empty, counted=empty.value)
    # Pairs of like captions come and go by chance. Many images with one caption do not.
    duplicate = _mean("duplicate", HEALTH, "lower", said.duplicated(keep=False))
    yield replace(duplicate, counted=identical_share(said))
    yield _mean("repetition", HEALTH, "lower", said.map(lambda s: _repeated_bigrams(s.split())))
    yield _mean("truncated", HEALTH, "lower", outcome.truncated.reindex(said.index))
    yield _mean("length", HEALTH, None, said.map(lambda caption: len(caption.split())))


def _repeated_bigrams(caption: Sequence[str]) -> float:
    return 1 - len(set(pairwise(caption))) / (len(caption) - 1) if len(caption) > 1 else 0.0


def _objects(outcome: Outcome, images: Mapping[str, ImageRecord]) -> Iterator[Measure]:
    categories = {name for image in images.values() for name in image.categories or ()}
    truth = Truth(images, ObjectNames(outcome.record.get("categories") or sorted(categories)))
    if not (ids := [image for image in outcome.originals if image in truth.held]):
        return
    if not is_latin(" ".join(outcome.originals.values())):  # objects are known by English names
        return
    counts = [truth.chair({image: outcome.originals[image]}) for image in ids]
    for name, parts in (
        ("sentence", ("false_captions", "captions")),
        ("mention", ("false", "mentions")),
    ):
        table = np.array([[count[part] for part in parts] for count in counts], float)
        yield Measure(f"chair_{name}", HALLUCINATION, "lower", pd.Index(ids), table)
    named = [
        truth.annotated[i].intersection(truth.names.mentions(outcome.originals[i])) for i in ids
    ]
    table = np.array([list(map(len, named)), [len(truth.annotated[i]) for i in ids]], float).T
    yield Measure("object_recall", HALLUCINATION, "higher", pd.Index(ids), table)

    kept, hidden = by_cue(outcome.cue_captions)
    if kept.keys() & hidden.keys():
        priors, _ = training_priors(outcome.record, images, phrases_for(kept))
        reliance = priors and Reliance(truth, priors, outcome.originals, kept, hidden)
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
    names = sorted(set(rows["ablation"]))
    studied = rows[rows["ablation"].isin(list(filter(hides_the_subject, names)))]
    moved = 1 - studied.groupby("image_id")["jaccard"].mean()
    yield _mean("sensitivity", SENSITIVITY, None, moved)
    for name, some in rows.groupby("ablation"):
        for metric in metrics_in(some):
            better = "lower" if (metric, name) == ("changed", NOISE.name) else None
            yield _mean(f"{metric}@{name}", SENSITIVITY, better, some.set_index("image_id")[metric])
        if control := control_of(str(name), names):
            effect = -paired(rows, str(name), control)["jaccard"]
            yield _mean(f"text_effect@{name}", SENSITIVITY, None, effect)
