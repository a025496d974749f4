"""How good stories are, and whether they follow their photos. The unit is a photo sequence."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from raycap.metrics.meteor import meteor_scores
from raycap.metrics.ngrams import Comparison, References, Sentences
from raycap.metrics.scoring import jaccard
from raycap.schema import Row
from raycap.seeding import generator
from raycap.stats import bootstrap_means
from raycap.words import STOP_WORDS, is_latin, words

SCORES = ("meteor", "bleu", "embedding", "repetition")
PROBE_SCORES = ("follows", "change_there", "change_elsewhere")

Embed = Callable[[Sequence[str]], np.ndarray]


def repetition(sentences: Sequence[str]) -> float:
    """The share of content words that were said before."""
    said = [word for sentence in sentences for word in words(sentence) if word not in STOP_WORDS]
    return 1 - len(set(said)) / len(said) if said else 0.0


def story_scores(
    rows: Sequence[Row],
    references: Mapping[str, Sequence[str]],
    embed: Embed,
    with_meteor: bool,
    seed: int,
) -> list[dict[str, Any]]:
    """`references` holds, by story id, every person's story of those photos."""
    values = np.full((len(rows), len(SCORES)), np.nan)
    values[:, -1] = [repetition(row["sentences"]) for row in rows]
    if judged := [n for n, row in enumerate(rows) if references[row["story_id"]]]:
        told = [" ".join(rows[n]["sentences"]) for n in judged]
        theirs = [references[rows[n]["story_id"]] for n in judged]
        is_english = is_latin(" ".join(text for its in theirs for text in its))
        if with_meteor and is_english:
            values[judged, 0] = meteor_scores(told, theirs)[1]
        values[judged, 1] = Comparison(Sentences(told), References(theirs)).sentence_bleu()
        if is_english:
            embed([*told, *(text for its in theirs for text in its)])  # in batches, for its cache
            values[judged, 2] = [
                (embed(b) @ embed([a])[0]).max() for a, b in zip(told, theirs, strict=True)
            ]
    return _means(rows, ("tier", "strategy"), SCORES, values, seed)


def probe_scores(rows: Sequence[Row], embed: Embed, seed: int) -> list[dict[str, Any]]:
    """`follows`: a sentence is more like the photo now in its place than the one that was."""
    calm = {
        (r["story_id"], r["strategy"]): r for r in rows if r["tier"] == "story" and not r["probe"]
    }
    probed, values = [row for row in rows if row["altered"]], []
    for row in probed:
        places, sentences = row["altered"], row["sentences"]
        said, now = (
            embed([texts[n] for n in places]) for texts in (sentences, row["descriptions"])
        )
        lead = (said * (now - embed(row["displaced"]))).sum(1).round(6)
        before = calm[row["story_id"], row["strategy"]]["sentences"]
        change = [1 - jaccard(a, b) for a, b in zip(before, sentences, strict=True)]
        later = [change[n] for n in range(places[0], len(change)) if n not in places]
        there = np.mean([change[n] for n in places])
        values.append([np.mean(np.sign(lead) + 1) / 2, there, np.mean(later) if later else np.nan])
    return _means(probed, ("probe", "strategy"), PROBE_SCORES, np.array(values), seed)


def _means(
    rows: Sequence[Row], by: Sequence[str], names: Sequence[str], values: np.ndarray, seed: int
) -> list[dict[str, Any]]:
    cells = defaultdict(list)
    for n, row in enumerate(rows):
        cells[tuple(row[column] for column in by)].append(n)
    found = []
    for labels, its in cells.items():
        means = bootstrap_means(values[its].T, generator(seed, "story", labels))
        scores = {name: mean.as_dict() for name, mean in zip(names, means, strict=True)}
        found.append({**dict(zip(by, labels, strict=True)), "sequences": len(its), **scores})
    return found
