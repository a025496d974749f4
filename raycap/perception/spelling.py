"""Mends a misread word, but only into one that its pixels make nearly as likely."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

# How much less likely, in nats, an English word may be than the unknown word that was read.
MARGIN = 5.0
SHORTEST, SHORTEST_PART, LONG = 4, 3, 7
MAX_CANDIDATES = 12
BLANK = 0


def ctc_likelihood(probabilities: np.ndarray, labels: Sequence[Sequence[int]]) -> float:
    """log p(text), from [steps, characters]. Each label lists the characters that may spell it."""
    emitted = np.repeat(probabilities[:, BLANK, None], 2 * len(labels) + 1, 1).astype(float)
    emitted[:, 1::2] = np.transpose([probabilities[:, label].sum(1) for label in labels])
    may_skip = np.zeros(emitted.shape[1])
    may_skip[3::2] = [a != b for a, b in pairwise(labels)]
    paths = np.zeros(emitted.shape[1] + 2)
    paths[2] = 1
    for step in emitted:
        paths[2:] = (paths[2:] + paths[1:-1] + paths[:-2] * may_skip) * step
    return float(np.log(paths[-2:].sum() + 1e-300))


class Speller:
    def __init__(self, lexicon: Iterable[str], characters: Mapping[str, int]) -> None:
        self._words = [word for word in lexicon if re.fullmatch("[a-z]{2,}", word)]
        self._known, self._characters = set(self._words), characters

    def mend(self, text: str, probabilities: np.ndarray) -> str:
        def likelihood(line: str) -> float:
            spellings = (sorted({letter.lower(), letter.upper(), letter}) for letter in line)
            labels = [
                [self._characters[c] for c in its if c in self._characters] for its in spellings
            ]
            return ctc_likelihood(probabilities, labels)

        for found in reversed(list(re.finditer(rf"\b[A-Za-z0-9]{{{SHORTEST},}}\b", text))):
            word, (start, end) = found[0], found.span()
            if sum(map(str.isdigit, word)) > 1 or not (others := self._candidates(word.lower())):
                continue
            case = str.upper if word.isupper() else str.title if word[0].isupper() else str
            lines = [text[:start] + case(other) + text[end:] for other in others]
            best, line = max((likelihood(line), line) for line in lines)
            if best > likelihood(text) - MARGIN:
                text = line
        return text

    def _candidates(self, word: str) -> list[str]:
        """Near spellings, and two words run together. None for a known word or its plural."""
        if word in self._known or word.removesuffix("s") in self._known:
            return []
        edits = 1 + (len(word) >= LONG)
        near = process.extract(
            word,
            self._words,
            scorer=Levenshtein.distance,
            score_cutoff=edits,
            limit=MAX_CANDIDATES,
        )
        cuts = ((word[:n], word[n:]) for n in range(SHORTEST_PART, len(word) - 1))
        return [other for other, *_ in near] + [
            " ".join(c) for c in cuts if self._known.issuperset(c)
        ]
