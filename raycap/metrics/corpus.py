"""The COCO caption evaluation's scores for a whole set of captions."""

from collections.abc import Sequence

from raycap.metrics.ngrams import (
    NO_CIDER,
    ORDERS,
    Comparison,
    DocumentFrequencies,
    References,
    Sentences,
)


class CorpusScorer:
    """Scores any number of caption sets against one set of references."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = References(references)
        self._frequencies = DocumentFrequencies.of(self._references)
        longest = int(self._references.lengths.max())
        self.unsupported = {
            f"bleu_{n}": f"no reference has {n} words" for n in range(longest + 1, ORDERS + 1)
        }
        """Why each score that these references cannot give is None."""
        if not self._frequencies.tell_images_apart:
            self.unsupported["cider"] = NO_CIDER

    def __call__(self, captions: Sequence[str]) -> dict[str, float | None]:
        comparison = Comparison(Sentences(captions), self._references)
        scores = {
            **{f"bleu_{n}": value for n, value in enumerate(comparison.corpus_bleu(), 1)},
            "rouge_l": float(comparison.rouge_l().mean()),
            "rouge_1": float(comparison.rouge_1().mean()),
            "cider": float(comparison.cider(self._frequencies).mean()),
        }
        return scores | dict.fromkeys(self.unsupported)
