"""Do captions belong to their images? With no references, another run's captions stand in."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from raycap.errors import InputError
from raycap.words import STOP_WORDS, is_latin, words

log = logging.getLogger(__name__)

# Each image is set against all the others, and its gate's tolerance needs far fewer.
MAX_IMAGES = 1000
# Shared words that show this much leave nothing for a sentence encoder to add.
CLEAR_BY_WORDS = 0.9


def belonging(captions: Sequence[str], stand_ins: Sequence[str]) -> np.ndarray:
    """By image: 1 if its caption is nearer to its own stand-in than to any other's, 0 by chance.

    Nearness is by shared words, or by meaning if that shows more, as when the wording differs.
    """
    by_words = _rank_of_own(_shared_words(captions, stand_ins))
    if by_words.mean() >= CLEAR_BY_WORDS or list(captions) == list(stand_ins):
        return by_words
    if not is_latin(" ".join([*captions, *stand_ins])):
        return by_words
    from raycap.perception.sentence_encoder import SentenceEmbedder

    try:
        ours, theirs = SentenceEmbedder().vectors([*captions, *stand_ins]).chunk(2)
    except InputError as error:
        log.warning("`belonging` goes by shared words alone, since %s", error)
        return by_words
    return max(by_words, _rank_of_own((ours @ theirs.T).numpy()), key=lambda ranks: ranks.mean())


def _shared_words(captions: Sequence[str], stand_ins: Sequence[str]) -> np.ndarray:
    """Cosines of their content words, each weighted by its rarity."""
    said = [sorted(set(words(text)) - STOP_WORDS) for text in (*captions, *stand_ins)]
    column: dict[str, int] = {}
    columns = np.array([column.setdefault(word, len(column)) for its in said for word in its], int)
    rows = np.repeat(np.arange(len(said)), list(map(len, said)))
    weights = np.log((len(said) + 1) / np.bincount(columns))[columns]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    vectors = sparse.csr_array((weights, (rows, columns)), (len(said), len(column)))
    return (vectors[: len(captions)] @ vectors[len(captions) :].T).toarray()


def _rank_of_own(similarity: np.ndarray) -> np.ndarray:
    """The share of others that its own beats, less the share that beat it."""
    lead = (np.diag(similarity)[:, None] - similarity).round(5)
    return np.sign(lead).sum(1) / max(1, len(similarity) - 1)
