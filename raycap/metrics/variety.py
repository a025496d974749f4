"""Mode collapse: how alike a model's captions are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from raycap.words import words

OPENING_WORDS, OPENINGS = 3, 5


def variety(captions: Sequence[str]) -> dict[str, Any]:
    said = [tuple(words(caption)) for caption in captions]
    openings = Counter(" ".join(caption[:OPENING_WORDS]) for caption in said)
    commonest = sorted(openings.items(), key=lambda found: (-found[1], found[0]))[:OPENINGS]
    return {
        "distinct_captions": len(set(said)),
        "vocabulary": len({word for caption in said for word in caption}),
        "openings": {opening: count / len(said) for opening, count in commonest},
    }
