"""Words that set one body of text apart from others."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from raycap.metrics.priors.counts import WordCounts

MIN_COUNT = 2


def _alone(counted: WordCounts) -> dict[str, int]:
    return dict(zip(counted.terms.to_pylist(), counted.together.diagonal().tolist(), strict=True))


def typical_words(tiers: Mapping[str, WordCounts], top: int) -> dict[str, list[dict[str, Any]]]:
    """By normalised PMI between a sentence's holding the word and its being of that tier."""
    counts = {name: _alone(counted) for name, counted in tiers.items()}
    overall = sum(map(Counter, counts.values()), Counter[str]())
    total = sum(counted.captions for counted in tiers.values())
    found = {}
    for name, its in counts.items():
        scored = [
            (
                math.log(n * total / (overall[word] * tiers[name].captions)) / math.log(total / n),
                word,
                n,
            )
            for word, n in its.items()
            if MIN_COUNT <= n < total
        ]
        best = sorted(scored, key=lambda entry: (-entry[0], entry[1]))[:top]
        found[name] = [{"word": w, "count": n, "npmi": npmi} for npmi, w, n in best if npmi > 0]
    return found


def visual_words(captions: WordCounts, stories: WordCounts) -> frozenset[str]:
    """Those with P(word | captions) / P(word | stories) > 1."""
    told = _alone(stories)
    return frozenset(
        word
        for word, count in _alone(captions).items()
        if count * stories.captions > told.get(word, 0) * captions.captions
    )
