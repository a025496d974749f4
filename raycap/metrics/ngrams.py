"""BLEU, CIDEr-D and ROUGE for many captions at once.

An n-gram is a 64-bit hash, so that counting and matching are array operations. Among ten million
distinct n-grams the chance that any two collide is three in a million.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from raycap.metrics.ptb import tokenize

ORDERS = 4
CIDER_SIGMA = 6.0
ROUGE_BETA = 1.2
NO_CIDER = "CIDEr-D needs two images at least whose references differ"


def _mix(hashes: np.ndarray, with_values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes) + with_values.astype(np.uint64)


class Counts(NamedTuple):
    """How often each distinct n-gram of one order occurs in each sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray


class Sentences:
    def __init__(self, texts: Sequence[str]) -> None:
        self.tokens = [tokenize(text) for text in texts]
        self.lengths = np.fromiter(map(len, self.tokens), np.int64, len(texts))

    @cached_property
    def counts(self) -> list[Counts]:
        words = pd.util.hash_array(np.array(list(chain.from_iterable(self.tokens)), object))
        sentence = np.repeat(np.arange(len(self.tokens)), self.lengths)
        counts, grams = [], words
        for n in range(ORDERS):
            if n:
                grams = _mix(grams[:-1], words[n:])
            starts = sentence[: len(grams)]
            whole = starts == sentence[n:]
            first, times = _distinct(_mix(grams[whole], starts[whole]))
            counts.append(Counts(starts[whole][first], grams[whole][first], times))
        return counts


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A position of each distinct key, and how often that key occurs."""
    codes, distinct = pd.factorize(keys)
    position = np.empty(len(distinct), np.int64)
    position[codes] = np.arange(len(keys))
    return position, np.bincount(codes, minlength=len(distinct))


class References(Sentences):
    """The reference captions of several images. Each image has at least one."""

    def __init__(self, by_image: Sequence[Sequence[str]]) -> None:
        super().__init__(list(chain.from_iterable(by_image)))
        self.per_image = np.fromiter(map(len, by_image), np.int64, len(by_image))
        self.image = np.repeat(np.arange(len(by_image)), self.per_image)

    def best(self, values: np.ndarray) -> np.ndarray:
        """Each image's highest value over its references."""
        return np.maximum.reduceat(values, self.per_image.cumsum() - self.per_image)


@dataclass(frozen=True)
class DocumentFrequencies:
    """In how many images' references each n-gram occurs."""

    images: int
    by_order: list[pd.Series]

    @classmethod
    def of(cls, references: References) -> DocumentFrequencies:
        by_order = []
        for sentence, gram, _ in references.counts:
            once_an_image = gram[_distinct(_mix(gram, references.image[sentence]))[0]]
            by_order.append(pd.Series(once_an_image).value_counts(sort=False).astype(np.int32))
        return cls(len(references.per_image), by_order)

    @classmethod
    def merged(cls, parts: Sequence[DocumentFrequencies]) -> DocumentFrequencies:
        """Of different images."""
        by_order = [
            pd.concat(counts).groupby(level=0, sort=False).sum()
            for counts in zip(*(part.by_order for part in parts), strict=True)
        ]
        return cls(sum(part.images for part in parts), by_order)

    @property
    def tell_images_apart(self) -> bool:
        """If not, as with one image, every weight is 0 and so is any caption's CIDEr."""
        return any((counts < self.images).any() for counts in self.by_order)

    def weights(self, order: int, grams: np.ndarray) -> np.ndarray:
        found = self.by_order[order].reindex(grams, fill_value=1).to_numpy()
        return np.log(self.images) - np.log(found)


def bleu_of_sums(sums: np.ndarray) -> np.ndarray:
    """BLEU 1 to 4 along the last axis, with the COCO evaluation's guards against zeros."""
    matches, totals, closest, length = np.split(sums, [ORDERS, 2 * ORDERS, 2 * ORDERS + 1], -1)
    precisions = (matches + 1e-15) / (totals + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - (closest + 1e-9) / (length + 1e-15)))
    return brevity * precisions.cumprod(-1) ** (1 / np.arange(1, ORDERS + 1))


class Comparison:
    """Caption i against the references of image i."""

    def __init__(self, captions: Sentences, references: References) -> None:
        self._captions, self._references = captions, references
        self._size = len(captions.lengths)
        # For each order: the reference counts that the caption shares, and the caption's own.
        self._shared = []
        for own, theirs in zip(captions.counts, references.counts, strict=True):
            index = pd.Index(_mix(own.gram, own.sentence))
            at = index.get_indexer(_mix(theirs.gram, references.image[theirs.sentence]))
            self._shared.append((np.flatnonzero(at >= 0), at[at >= 0]))

    @cached_property
    def _bleu_statistics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Clipped matches and n-gram totals, both [orders, captions], and closest lengths."""
        lengths, references = self._captions.lengths, self._references
        matches = []
        for order, (theirs_at, own_at) in enumerate(self._shared):
            own = self._captions.counts[order]
            most = np.zeros_like(own.times)
            np.maximum.at(most, own_at, references.counts[order].times[theirs_at])
            matches.append(np.bincount(own.sentence, np.minimum(own.times, most), self._size))
        totals = np.maximum(0, lengths - np.arange(ORDERS)[:, None])
        gap = references.lengths - lengths[references.image]
        rank = -references.best(-(2 * abs(gap) + (gap > 0)))  # of two as close, the shorter
        return np.array(matches), totals, lengths + np.where(rank % 2, rank // 2, -(rank // 2))

    def bleu_counts(self) -> np.ndarray:
        """[captions, 10]. Summed over any captions, it is what `bleu_of_sums` takes."""
        return np.vstack([*self._bleu_statistics, self._captions.lengths]).T

    def corpus_bleu(self) -> list[float]:
        return bleu_of_sums(self.bleu_counts().sum(0)).tolist()

    def sentence_bleu(self) -> np.ndarray:
        """BLEU-4 with one added to both counts from bigrams up (Lin and Och 2004)."""
        matches, totals, closest = self._bleu_statistics
        added = (np.arange(ORDERS) > 0)[:, None]
        precisions = (matches + added) / np.maximum(1, totals + added)
        brevity = np.exp(np.minimum(0, 1 - closest / np.maximum(1, self._captions.lengths)))
        return brevity * precisions.prod(0) ** (1 / ORDERS)

    def cider(self, frequencies: DocumentFrequencies) -> np.ndarray:
        references = self._references
        count = len(references.image)
        similarity = np.zeros(count)
        for order, (theirs_at, own_at) in enumerate(self._shared):
            own, theirs = self._captions.counts[order], references.counts[order]
            ours = own.times * frequencies.weights(order, own.gram)
            others = theirs.times * frequencies.weights(order, theirs.gram)
            clipped = np.minimum(ours[own_at], others[theirs_at]) * others[theirs_at]
            squares = np.bincount(own.sentence, ours**2, self._size)[references.image]
            norms = np.sqrt(squares * np.bincount(theirs.sentence, others**2, count))
            products = np.bincount(theirs.sentence[theirs_at], clipped, count)
            similarity += products / np.where(norms > 0, norms, 1)
        # The COCO evaluation takes a sentence's length to be its number of bigrams.
        own_length = np.maximum(1, self._captions.lengths)[references.image]
        gap = own_length - np.maximum(1, references.lengths)
        similarity *= np.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        return 10 / ORDERS * np.bincount(references.image, similarity) / references.per_image

    def rouge_l(self) -> np.ndarray:
        """The F-measure of the best precision and the best recall, as in the COCO evaluation."""
        references = self._references
        captions = [self._captions.tokens[image] for image in references.image]
        common = process.cpdist(captions, references.tokens, scorer=LCSseq.similarity)
        precision = references.best(common) / np.maximum(1, self._captions.lengths)
        recall = references.best(common / np.maximum(1, references.lengths))
        below = recall + ROUGE_BETA**2 * precision
        return (1 + ROUGE_BETA**2) * precision * recall / np.where(below > 0, below, 1)

    def rouge_1(self) -> np.ndarray:
        """Unigram F1 against the best reference, with no stemming."""
        references, (theirs_at, own_at) = self._references, self._shared[0]
        own, theirs = self._captions.counts[0], references.counts[0]
        overlap = np.minimum(own.times[own_at], theirs.times[theirs_at])
        common = np.bincount(theirs.sentence[theirs_at], overlap, len(references.image))
        both = self._captions.lengths[references.image] + references.lengths
        return references.best(2 * common / np.maximum(1, both))
