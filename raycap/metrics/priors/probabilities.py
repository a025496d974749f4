"""P(word | given), from counts in memory or from stored priors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycap.errors import InputError, suggest
from raycap.metrics.priors.counts import WordCounts
from raycap.stats import wilson
from raycap.words import STOP_WORDS, words

PAIRS_AT_ONCE = 200_000


def as_term(text: str) -> str:
    return " ".join(words(text))


class Priors:
    """`pairs_of` gives the rows of `PairTables` for one given term."""

    def __init__(
        self,
        captions: int,
        counts: dict[str, int],
        pairs_of: Callable[[str], pa.Table],
        phrases: Sequence[str],
        min_count: int = 1,
    ) -> None:
        self.captions, self.counts, self.phrases = captions, counts, list(phrases)
        self.min_count, self._pairs_of = min_count, pairs_of

    @classmethod
    def of(cls, counted: WordCounts, phrases: Sequence[str] = (), min_count: int = 1) -> Priors:
        pairs = PairTables(counted, min_count)
        return cls(counted.captions, pairs.counts, pairs.of_term, phrases, min_count)

    def without_pairs_under(self, min_count: int) -> Priors:
        def pairs_of(term: str) -> pa.Table:
            return self._pairs_of(term).filter(pc.field("count") >= min_count)

        least = max(min_count, self.min_count)
        return Priors(self.captions, self.counts, pairs_of, self.phrases, least)

    def together(self, given: str) -> dict[str, int]:
        """By term, the captions that hold it and `given`."""
        if given not in self.counts:
            return {}
        pairs = self._pairs_of(given)
        return dict(zip(pairs["word"].to_pylist(), pairs["count"].to_pylist(), strict=True))

    def companions(self, given: str | None, top: int = 10) -> list[dict[str, Any]]:
        """The likeliest words beside `given`, or with None the commonest words of all."""
        if given is None:
            common = sorted(
                (-count, word) for word, count in self.counts.items() if " " not in word
            )
            return [self._overall(word, -count) for count, word in common[:top]]
        term = self._known(given)
        pairs = (
            self._pairs_of(term).drop_columns("given").rename_columns({"given_count": "captions"})
        )
        rows = pairs.to_pylist()
        return [r for r in rows if " " not in r["word"] and r["word"] not in term.split()][:top]

    def _overall(self, word: str, count: int) -> dict[str, Any]:
        low, high = map(float, wilson(count, self.captions))
        estimate = {"probability": count / self.captions, "low": low, "high": high}
        return {"word": word, "count": count, "captions": self.captions, **estimate, "pmi": None}

    def _known(self, given: str) -> str:
        term = as_term(given)
        if term in self.counts:
            return term
        if term in STOP_WORDS:
            raise InputError(f"--given {given!r}: stop words are not counted")
        if " " in term and term not in self.phrases:
            raise InputError(
                f"--given {given!r}: not among the stored phrases; count with --phrases"
            )
        common = sorted(self.counts, key=lambda word: -self.counts[word])
        raise InputError(f"--given {given!r}: no caption says it; {suggest(term, common)}")


class PairTables:
    """The counts as rows, by given term and then from the likeliest word down."""

    def __init__(self, counted: WordCounts, min_count: int) -> None:
        self._counted, self._min_count = counted, min_count
        self._alone = counted.together.diagonal()
        self._order = pc.sort_indices(counted.terms).to_numpy().astype(np.int64)
        self._rank = np.argsort(self._order)

    @cached_property
    def counts(self) -> dict[str, int]:
        terms = self._counted.terms.take(self._order).to_pylist()
        return dict(zip(terms, self._alone[self._order].tolist(), strict=True))

    def of_term(self, term: str) -> pa.Table:
        return self._table(np.array([self._counted.terms.index(term).as_py()]))

    def __iter__(self) -> Iterator[pa.Table]:
        sizes = np.diff(self._counted.together.indptr)[self._order]
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // PAIRS_AT_ONCE)) + 1
        return map(self._table, np.split(self._order, cuts))

    def _table(self, givens: np.ndarray) -> pa.Table:
        cells = self._counted.together[givens].tocoo()
        kept = np.flatnonzero((givens[cells.row] != cells.col) & (cells.data >= self._min_count))
        kept = kept[np.lexsort((self._rank[cells.col[kept]], -cells.data[kept], cells.row[kept]))]
        given, word, count = givens[cells.row[kept]], cells.col[kept], cells.data[kept]
        total = self._alone[given]
        low, high = wilson(count, total)
        return pa.table(
            {
                "given": self._counted.terms.take(given),
                "word": self._counted.terms.take(word),
                "count": count,
                "given_count": total,
                "probability": count / total,
                "low": low,
                "high": high,
                "pmi": np.log(count / total * self._counted.captions / self._alone[word]),
            }
        )
