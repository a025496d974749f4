"""The blind baseline: how much of a caption score needs no image."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap.metrics.corpus import CorpusScorer
from raycap.runs.folder import RunFolder, by_image
from raycap.words import STOP_WORDS, words

BLANK = "all:blackout"
FOLDS = 5
MAX_IMAGES = 5000
MAX_EXAMPLES = 300
MAX_SIDE = 12
EDGE = ""


class WordChain:
    """Grows a caption both ways from one word, by the commonest steps in captions that hold it."""

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        self._holding: dict[str, list[Sequence[str]]] = defaultdict(list)
        for caption in captions:
            for word in set(caption):
                if len(self._holding[word]) < MAX_EXAMPLES:
                    self._holding[word].append(caption)
        self.caption = cache(self._caption)

    def _caption(self, start: str) -> str:
        examples = [[EDGE, *caption, EDGE] for caption in self._holding.get(start, [])]
        before = _grow(start, [example[::-1] for example in examples])
        return " ".join([*before[::-1], start, *_grow(start, examples)])


def _grow(start: str, examples: Sequence[Sequence[str]]) -> list[str]:
    following: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for word, after in pairwise(example[example.index(start) :]):
            following[word][after] += 1
    grown: list[str] = []
    word = start
    while following[word] and len(grown) < MAX_SIDE:
        choices = following[word]
        word = min(choices, key=lambda after: (-choices[after], after))
        del choices[word]  # each step is taken once, or the chain would loop
        if word == EDGE:
            break
        grown.append(word)
    return grown


def blind_baseline_of(folder: RunFolder, references: pa.Table) -> dict[str, Any] | None:
    """On the first of the images in `references` that the run has captioned."""
    if len(references) < FOLDS:
        return None
    originals, blank = folder.caption_table(), folder.caption_table(BLANK)
    for captions in (originals, blank) if len(blank) else (originals,):
        references = references.filter(pc.is_in(references["image_id"], captions["image_id"]))
    if len(chosen := references[:MAX_IMAGES]) < FOLDS:
        return None
    is_chosen = pc.field("image_id").isin(chosen["image_id"])
    return blind_baseline(
        dict(zip(*chosen.to_pydict().values(), strict=True)),
        by_image(originals.filter(is_chosen)),
        by_image(blank.filter(is_chosen)),
    )


def blind_baseline(
    references: Mapping[str, Sequence[str]], originals: Mapping[str, str], blank: Mapping[str, str]
) -> dict[str, Any]:
    """`blank` holds the captions of `all:blackout`, if the run has them.

    An image's own references never feed its blind caption: those of the other folds do.
    """
    ids = list(references)
    tokenized = [list(map(words, captions)) for captions in references.values()]
    chains = [
        WordChain([c for index, cs in enumerate(tokenized) if index % FOLDS != fold for c in cs])
        for fold in range(FOLDS)
    ]
    starts = [next((w for w in words(originals[i]) if w not in STOP_WORDS), "a") for i in ids]
    sets = {
        "original": [originals[image_id] for image_id in ids],
        "word_statistics": [chains[n % FOLDS].caption(start) for n, start in enumerate(starts)],
    }
    if blank:
        sets["blank_image"] = [blank[image_id] for image_id in ids]
    scorer = CorpusScorer(list(references.values()))
    scored = {name: scorer(captions) | {"example": captions[0]} for name, captions in sets.items()}
    return {"images": len(ids), "captions": scored}
