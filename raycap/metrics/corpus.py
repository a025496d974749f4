"""The COCO caption evaluation's scores for a whole set of captions."""

from __future__ import annotations

from collections.abc import Sequence

from raycap.metrics.ngrams import Comparison, DocumentFrequencies, References, Sentences


class CorpusScorer:
    """Scores any number of caption sets against one set of references."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = References(references)
        self._frequencies = DocumentFrequencies.of(self._references)

    def __call__(self, captions: Sequence[str]) -> dict[str, float]:
        comparison = Comparison(Sentences(captions), self._references)
        return {
            **{f"bleu_{n}": value for n, value in enumerate(comparison.corpus_bleu(), 1)},
            "rouge_l": float(comparison.rouge_l().mean()),
            "rouge_1": float(comparison.rouge_1().mean()),
            "cider": float(comparison.cider(self._frequencies).mean()),
        }
