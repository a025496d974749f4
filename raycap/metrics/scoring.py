"""The metrics of a row, by name. A new metric is one entry in METRICS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raycap.errors import InputError, suggest
from raycap.metrics.ngrams import NO_CIDER, Comparison, DocumentFrequencies, References, Sentences
from raycap.models import locations
from raycap.schema import METRIC_TYPES
from raycap.seeding import digest
from raycap.words import VERSION, is_latin, normalized, words

Captions = Sequence[str]

# The 2016 study's list, kept so that its figures can be compared.
JACCARD_IGNORES = frozenset(["for", "a", "of", "the", "and", "to", "in", "its", "his", "her"])
FROM_CAPTIONER = "logprob_drop"
"""The one metric that needs the pixels, so it cannot be redone from stored captions."""
NOT_ENGLISH = "it reads English, and these captions are in another script"


def changed(original: str, ablated: str) -> bool:
    return normalized(original) != normalized(ablated)


def jaccard(original: str, ablated: str) -> float:
    one, other = (set(words(caption)) - JACCARD_IGNORES for caption in (original, ablated))
    return len(one & other) / len(one | other) if one or other else 1.0


class Scorer:
    """Scores pairs of captions. No score depends on the other pairs in its call.

    `references` are those of all the run's images, and fix CIDEr's document frequencies.
    """

    def __init__(self, names: Sequence[str], references: Sequence[Captions] = ()) -> None:
        self._corpus = [captions for captions in references if captions]
        corpus = digest(self._corpus) if any(METRICS[n].needs_references for n in names) else ""
        self.signatures = {name: f"{METRICS[name].signature()}|words {VERSION}" for name in names}
        """By metric, all that its values depend on beside the two captions."""
        for name in names:
            if METRICS[name].needs_references:
                self.signatures[name] += f"|{corpus}"

    def score(
        self,
        originals: Captions,
        ablated: Captions,
        references: Sequence[Captions],
        names: Sequence[str] | None = None,
    ) -> dict[str, list[Any]]:
        scores = {}
        for name in self.signatures if names is None else names:
            metric = METRICS[name]
            rows = [i for i, found in enumerate(references) if found or not metric.needs_references]
            if metric.english_only:
                rows = [i for i in rows if is_latin(originals[i]) and is_latin(ablated[i])]
            if name == "cider_diff" and not self.frequencies.tell_images_apart:
                rows = []
            columns: list[Any] = [[c[i] for i in rows] for c in (originals, ablated, references)]
            values = np.full(len(originals), None, object)
            if rows:
                values[rows] = np.asarray(metric.compute(self, *columns)).tolist()
            scores[name] = values.tolist()
        return scores

    def __getstate__(self) -> dict[str, Any]:
        """Actors get the frequencies, counted once, and not the corpus or any loaded model."""
        counted = {"frequencies": self.frequencies} if "cider_diff" in self.signatures else {}
        return {"signatures": self.signatures, **counted}

    @cached_property
    def frequencies(self) -> DocumentFrequencies:
        return DocumentFrequencies.of(References(self._corpus))

    @cached_property
    def embedder(self) -> Any:
        from raycap.models.sentence_encoder import SentenceEmbedder

        return SentenceEmbedder(self.signatures["embedding"].partition("|")[0])

    @cached_property
    def relatedness(self) -> Any:
        from raycap.models.relatedness import Relatedness

        return Relatedness()


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Scorer, Captions, Captions, Sequence[Captions]], Any]
    signature: Callable[[], str]
    needs_references: bool = False
    perfect: float | None = None
    """What equal captions score, for a metric in which more means more alike."""
    english_only: bool = False


def _loss_against_references(
    score: Callable[[Scorer, Comparison], np.ndarray], signature: str
) -> Metric:
    def compute(scorer: Scorer, originals: Captions, ablated: Captions, by_row: Any) -> Any:
        references = References(by_row)
        before, after = (Comparison(Sentences(side), references) for side in (originals, ablated))
        return score(scorer, before) - score(scorer, after)

    return Metric(compute, lambda: signature, needs_references=True)


METRICS = {
    "changed": Metric(lambda _, a, b, __: list(map(changed, a, b)), lambda: "exact text"),
    "jaccard": Metric(
        lambda _, a, b, __: list(map(jaccard, a, b)), lambda: "2016 stop list", perfect=1
    ),
    "embedding": Metric(
        lambda scorer, a, b, _: scorer.embedder.cosines(a, b),
        locations.embedding_signature,
        perfect=1,
        english_only=True,
    ),
    "tree_lstm": Metric(
        lambda scorer, a, b, _: scorer.relatedness.scores(a, b),
        locations.tree_lstm_signature,
        perfect=5,
        english_only=True,
    ),
    "bleu_diff": _loss_against_references(lambda _, c: c.sentence_bleu(), "ptb|add-one BLEU-4"),
    "cider_diff": _loss_against_references(lambda s, c: c.cider(s.frequencies), "ptb|CIDEr-D"),
}
METRIC_COLUMNS = METRIC_TYPES | {name: pa.float64() for name in METRICS if name not in METRIC_TYPES}
ALWAYS = ("changed", "jaccard")


def why_null(name: str) -> str:
    """For a row that has both captions and any references that the metric needs."""
    return NOT_ENGLISH if METRICS[name].english_only else NO_CIDER


def choose_metrics(asked: Sequence[str] | None, has_references: bool) -> list[str]:
    if asked is None:
        asked = ["embedding", *(["bleu_diff", "cider_diff"] if has_references else [])]
    wanted = {name.lower().replace("-", "_") for name in asked} - {FROM_CAPTIONER}
    for name in sorted(wanted):
        if name not in METRICS:
            raise InputError(
                f"unknown metric {name!r}; {suggest(name, [*METRICS, FROM_CAPTIONER])}"
            )
        if METRICS[name].needs_references and not has_references:
            raise InputError(f"metric {name} needs reference captions: give --captions")
    return [name for name in METRICS if name in wanted or name in ALWAYS]
