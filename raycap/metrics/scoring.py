"""The registry of metrics, and the scoring of rows with them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raycap.errors import InputError, suggest
from raycap.metrics.ngrams import NO_CIDER, Comparison, DocumentFrequencies, References, Sentences
from raycap.metrics.tree_lstm import locations
from raycap.nn.files import fetch
from raycap.registry import Decorator, Registry
from raycap.schema import METRIC_TYPES, RESULTS
from raycap.seeding import digest
from raycap.settings import SENTENCE_ENCODER
from raycap.words import VERSION, is_latin, normalized, words

Captions = Sequence[str]

# Images whose references are counted at once. Their words take a few KB an image.
CORPUS_BATCH = 1 << 15

# The 2016 study's list, kept so that its figures can be compared.
JACCARD_IGNORES = frozenset(["for", "a", "of", "the", "and", "to", "in", "its", "his", "her"])
FROM_CAPTIONER = frozenset(["logprob_drop", "token_shift"])
"""These need the pixels, so they cannot be redone from stored captions."""
NOT_ENGLISH = "it reads English, and these captions are in another script"


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Scorer, Captions, Captions, Sequence[Captions]], Any]
    signature: Callable[[], str]
    needs_references: bool = False
    perfect: float | None = None
    """What equal captions score, for a metric in which more means more alike."""
    english_only: bool = False


METRICS = Registry[Metric]("metric", __name__)
# Beside a row's own columns, the analysis makes these.
DERIVED = ("is_turned", "other_area", "believed", "said_before")
TAKEN_NAMES = {*RESULTS.names, *DERIVED} - METRIC_TYPES.keys() | FROM_CAPTIONER


def register_metric(name: str, signature: str = "", perfect: float | None = None) -> Decorator:
    """For `f(original, ablated)`, which gives a number or None. A Metric may be registered too."""
    if name in TAKEN_NAMES:
        raise InputError(f"metric {name!r}: a column has that name; choose another")

    def register(code: Any) -> Any:
        def compute(_: Scorer, originals: Captions, ablated: Captions, __: Any) -> list[Any]:
            with METRICS.calling(name):
                scores = list(map(code, originals, ablated))
                return scores if name in METRIC_TYPES else list(map(_number, scores))

        metric = Metric(compute, lambda: METRICS.source(name) or signature, perfect=perfect)
        METRICS.add(name, code if isinstance(code, Metric) else metric, code)
        return code

    return register


def _number(value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real | np.bool_) or math.isinf(value):
        raise ValueError(f"it returned {value!r:.40}, where a finite number or None is needed")
    return None if math.isnan(value) else float(value)


@register_metric("changed", "exact text")
def changed(original: str, ablated: str) -> bool:
    return normalized(original) != normalized(ablated)


@register_metric("jaccard", "2016 stop list", perfect=1)
def jaccard(original: str, ablated: str) -> float:
    one, other = (set(words(caption)) - JACCARD_IGNORES for caption in (original, ablated))
    return len(one & other) / len(one | other) if one or other else 1.0


class Scorer:
    """Scores pairs of captions. No score depends on the other pairs in its call.

    `references` are those of all the run's images, and fix CIDEr's document frequencies.
    """

    def __init__(self, names: Sequence[str], references: Iterable[Captions] = ()) -> None:
        are_needed = any(METRICS[name].needs_references for name in names)
        listed = [captions for captions in references if captions] if are_needed else []
        corpus, self._corpus = digest(listed), pa.array(listed, pa.list_(pa.large_string()))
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
        starts = range(0, max(1, len(self._corpus)), CORPUS_BATCH)
        parts = (self._corpus[start : start + CORPUS_BATCH].to_pylist() for start in starts)
        return DocumentFrequencies.merged([DocumentFrequencies.of(References(p)) for p in parts])

    @cached_property
    def embedder(self) -> Any:
        from raycap.perception.sentence_encoder import SentenceEmbedder

        return SentenceEmbedder(self.signatures["embedding"].partition("|")[0])

    @cached_property
    def relatedness(self) -> Any:
        from raycap.metrics.tree_lstm.relatedness import Relatedness

        return Relatedness()


def _loss_against_references(
    score: Callable[[Scorer, Comparison], np.ndarray], signature: str
) -> Metric:
    def compute(scorer: Scorer, originals: Captions, ablated: Captions, by_row: Any) -> Any:
        references = References(by_row)
        before, after = (Comparison(Sentences(side), references) for side in (originals, ablated))
        return score(scorer, before) - score(scorer, after)

    return Metric(compute, lambda: signature, needs_references=True)


register_metric("embedding")(
    Metric(
        lambda scorer, a, b, _: scorer.embedder.cosines(a, b),
        lambda: f"{SENTENCE_ENCODER}@{fetch(SENTENCE_ENCODER, weights=True).name}",
        perfect=1,
        english_only=True,
    )
)
register_metric("tree_lstm")(
    Metric(
        lambda scorer, a, b, _: scorer.relatedness.scores(a, b),
        locations.tree_lstm_signature,
        perfect=5,
        english_only=True,
    )
)
register_metric("bleu_diff")(
    _loss_against_references(lambda _, c: c.sentence_bleu(), "ptb|add-one BLEU-4")
)
register_metric("cider_diff")(
    _loss_against_references(lambda s, c: c.cider(s.frequencies), "ptb|CIDEr-D")
)
ALWAYS = ("changed", "jaccard")


def why_null(name: str) -> str:
    """For a row that has both captions and any references that the metric needs."""
    return NOT_ENGLISH if METRICS[name].english_only else NO_CIDER


def choose_metrics(asked: Sequence[str] | None, has_references: bool) -> list[str]:
    if asked is None:
        asked = ["embedding", *METRICS.origins]
        if has_references:
            asked += ["bleu_diff", "cider_diff"]
    wanted = {name.lower().replace("-", "_") for name in asked} - FROM_CAPTIONER
    for name in sorted(wanted):
        if name not in METRICS.parts:
            raise InputError(
                f"unknown metric {name!r}; {suggest(name, [*METRICS.parts, *FROM_CAPTIONER])}"
            )
        if METRICS[name].needs_references and not has_references:
            raise InputError(f"metric {name} needs reference captions: give --captions")
    return [name for name in METRICS.parts if name in wanted or name in ALWAYS]
