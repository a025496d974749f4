"""In how many captions each word, and each pair of words, occurs. Sparse, and additive."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from raycap.words import STOP_WORDS, words

# Pairs grow with the square of a caption's words. No caption is this long; a whole document is.
MAX_WORDS = 2000
TOO_LONG = f"captions of over {MAX_WORDS:,} words, left out of the priors"
MERGE_EVERY = 8


@dataclass(frozen=True)
class WordCounts:
    captions: int
    terms: pa.Array
    """Words but for stop words, and the phrases that were asked for."""
    together: sparse.csr_array
    """Symmetric, [terms, terms]. The diagonal counts each term alone."""
    too_long: int = 0
    """Captions of over MAX_WORDS, which are not among `captions`."""

    @classmethod
    def of(cls, captions: pa.Array | Sequence[str], phrases: Sequence[str] = ()) -> WordCounts:
        """A phrase is its words joined by single spaces."""
        texts = (
            captions if isinstance(captions, pa.Array) else pa.array(captions, pa.large_string())
        )
        vocabulary, word, caption = _tokenize(texts)
        is_short = np.bincount(caption, minlength=len(texts)) <= MAX_WORDS
        if not is_short.all():
            return replace(cls.of(texts.filter(is_short), phrases), too_long=int(sum(~is_short)))
        index = {text: position for position, text in enumerate(vocabulary)}
        is_term = np.array([text not in STOP_WORDS for text in vocabulary], bool)
        kept = is_term[word]
        rows, columns = [caption[kept]], [(is_term.cumsum() - 1).astype(np.int32)[word[kept]]]
        terms = [text for text in vocabulary if text not in STOP_WORDS]
        for phrase in dict.fromkeys(phrases):
            parts = [index.get(part, -1) for part in phrase.split()]
            if len(parts) > 1 and -1 not in parts and len(found := _holding(parts, word, caption)):
                rows.append(found)
                columns.append(np.full(len(found), len(terms), np.int32))
                terms.append(phrase)
        positions = np.concatenate(rows), np.concatenate(columns)
        ones = np.ones(len(positions[0]), bool)  # so that a repeated word counts once
        holds = sparse.csr_array((ones, positions), (len(texts), len(terms))).astype(np.int64)
        return cls(len(texts), pa.array(terms, pa.string()), holds.T.tocsr() @ holds)

    @classmethod
    def merged(cls, parts: Iterable[WordCounts]) -> WordCounts:
        waiting: list[WordCounts] = []
        for part in parts:
            waiting.append(part)
            if len(waiting) == MERGE_EVERY:
                waiting = [_add(waiting)]
        return _add(waiting) if waiting else cls.of([])


def _add(parts: list[WordCounts]) -> WordCounts:
    if len(parts) == 1:
        return parts[0]
    encoded = pa.concat_arrays([part.terms for part in parts]).dictionary_encode()
    ends = np.cumsum([len(part.terms) for part in parts])
    size = len(encoded.dictionary)
    total = sparse.csr_array((size, size), dtype=np.int64)
    for part, new in zip(parts, np.split(encoded.indices.to_numpy(), ends[:-1]), strict=True):
        old = part.together
        # Renumbers the columns in place and the rows by a product; neither needs a sort.
        moved = sparse.csr_array((old.data, new[old.indices], old.indptr), (len(new), size))
        places = new, np.arange(len(new), dtype=np.int32)
        total += sparse.csr_array((np.ones(len(new), np.int64), places), (size, len(new))) @ moved
    captions, too_long = sum(p.captions for p in parts), sum(p.too_long for p in parts)
    return WordCounts(captions, encoded.dictionary, total, too_long)


def _tokenize(texts: pa.Array) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The vocabulary, and for every word in order its index and its caption's.

    Arrow splits at spaces, and `words` is then called once for each distinct piece.
    """
    split = pc.split_pattern(texts, " ")
    pieces = split.flatten().dictionary_encode()
    spelt = pa.array(map(words, pieces.dictionary.to_pylist()), pa.list_(pa.string()))
    encoded = spelt.flatten().dictionary_encode()
    in_order = pa.ListArray.from_arrays(spelt.offsets, encoded.indices).take(pieces.indices)
    starts = split.offsets.to_numpy()
    lengths = np.diff(in_order.offsets.to_numpy()[starts - starts[0]])
    caption = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
    return encoded.dictionary.to_pylist(), in_order.flatten().to_numpy(), caption


def _holding(phrase: list[int], word: np.ndarray, caption: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(word[: max(0, len(word) - len(phrase) + 1)] == phrase[0])
    for offset, part in enumerate(phrase[1:], 1):
        starts = starts[
            (word[starts + offset] == part) & (caption[starts + offset] == caption[starts])
        ]
    return caption[starts]
