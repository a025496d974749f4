"""What a phrase says apart from looks: its kind of thing, its number and its position."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from raycap.metrics.object_names import SYNONYMS
from raycap.words import STOP_WORDS, words

_KINDS = {
    "top": "shirt t-shirt jacket coat sweater blouse vest top jersey hoodie uniform dress suit "
    "outfit costume clothes apron",
    "legs": "pants jeans shorts trousers skirt legs trunks",
    "head": "hat cap helmet hair head face headband hood mask",
    "ground": "grass field ground water lake river ocean beach sand snow street road sidewalk "
    "floor path track dirt pool lawn",
    "backdrop": "sky wall trees mountains building background fence ceiling clouds",
    "scene": "room park city forest outdoors area kitchen restaurant market stage landscape",
}
KINDS = {kind: names.split() for kind, names in _KINDS.items()}
# A phrase this like no listed name, in cosine, is of no known kind.
UNLIKE, SHARPNESS = 0.55, 20
DIRECTIONS = {
    **dict.fromkeys(("left", "leftmost"), (-1, 0)),
    **dict.fromkeys(("right", "rightmost"), (1, 0)),
    **dict.fromkeys(("top", "upper", "topmost", "highest", "farthest", "furthest"), (0, -1)),
    **dict.fromkeys(("bottom", "lower", "lowest", "closest", "nearest", "foreground"), (0, 1)),
}
CENTRE = {"middle", "center", "centre"}
MANY = {"two", "three", "four", "five", "six", "several", "many", "group", "crowd", "couple"}
MANY |= {"people", "men", "women", "children"}
COLLECTIVES = {"group", "pair", "couple", "crowd", "bunch", "team", "lot", "one", "piece"}


def subject(phrase: str) -> list[str]:
    """Its opening words, up to what is said about them: `red car` of `a red car on the road`."""
    found: list[str] = []
    said = words(phrase)
    for word, after in zip(said, [*said[1:], ""], strict=True):
        is_place = word in CENTRE or word == "far" or (word in DIRECTIONS and word != "top")
        is_link = word in STOP_WORDS and word not in ("and", "s", "t")
        is_verb = word.endswith("ing") and after in STOP_WORDS
        if word in COLLECTIVES and after == "of":
            found = []
        elif found and (is_link or is_place or is_verb):
            break
        elif word not in STOP_WORDS and not is_place:
            found.append(word)
    return found or said


def is_plural(phrase: str) -> bool:
    head = subject(phrase)[-1]
    opening = words(phrase)[: words(phrase).index(head) + 1]
    return not MANY.isdisjoint(opening) or (head.endswith("s") and not head.endswith(("ss", "us")))


def position_scores(phrase: str, centres: np.ndarray) -> np.ndarray:
    """`centres` run from -1 to 1. All zero if the phrase names no position."""
    said, scores = words(phrase), np.zeros(len(centres))
    for before, word, after in zip(["", *said], said, [*said[1:], ""], strict=False):
        is_not_a_place = word == "top" and (before not in ("", "on", "at", "the") or after == "of")
        if word in DIRECTIONS and not is_not_a_place:
            scores += centres @ DIRECTIONS[word]
        elif word in CENTRE and after != "aged":
            scores -= 2 * np.abs(centres[:, 0])
    return scores


class Kinds:
    """Sorts phrases into the detector's labels and the kinds above, by their nearest name."""

    def __init__(self, labels: Iterable[str], embed: Callable[[Sequence[str]], np.ndarray]) -> None:
        names = {label: [label, *SYNONYMS.get(label, [])] for label in labels} | KINDS
        self._labels, self._embed = list(names), embed
        self._starts = np.cumsum([0, *map(len, names.values())])[:-1]
        self._vectors = embed([name for its in names.values() for name in its])

    def __call__(self, phrases: Sequence[str]) -> list[dict[str, float]]:
        subjects = list(map(subject, phrases))
        last, last_two = (
            self._embed([" ".join(said[-n:]) for said in subjects]) @ self._vectors.T
            for n in (1, 2)
        )
        cosines = np.maximum.reduceat(np.maximum(last, last_two), self._starts, axis=1)
        weights = np.exp(SHARPNESS * (cosines - UNLIKE))
        shares = weights / (1 + weights.sum(1, keepdims=True))
        return [dict(zip(self._labels, row, strict=True)) for row in shares]
