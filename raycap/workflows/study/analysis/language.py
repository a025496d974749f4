"""What a run's captions say, set against the word priors: the false-correlation study."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.catalog import where_ablation
from raycap.ablation.names import KEEP, OBJECT, Ablation
from raycap.metrics.object_names import CATEGORY_PHRASES, ObjectNames
from raycap.metrics.priors.counts import WordCounts
from raycap.metrics.priors.probabilities import Priors, as_term
from raycap.metrics.priors.store import count_run, open_priors, write_priors
from raycap.runs.folder import RunFolder, by_image
from raycap.runs.record import Record
from raycap.stats import share
from raycap.words import words
from raycap.workflows.study.analysis.blind import blind_baseline_of
from raycap.workflows.study.analysis.hallucination import Reliance, Truth, chair_scores, usual_name
from raycap.workflows.study.analysis.row_table import study_shards

COMPANION_WORDS = 10
CUES, WORDS_PER_CUE, MIN_CUE_COUNT = 20, 5, 5

Pairs = dict[str, tuple[str, str]]
"""By image id, the original and the ablated caption."""


def phrases_for(categories: Iterable[str]) -> list[str]:
    return sorted({*CATEGORY_PHRASES, *(t for t in map(as_term, categories) if " " in t)})


def study_language(folder: RunFolder, record: Record) -> dict[str, Any]:
    """Also stores the run's own priors, under `priors/`."""
    with_objects = folder.each_image(without=["instances", "boxes"], having=["categories"])
    names = ObjectNames(record.get("categories", []))
    truth = Truth(((image.image_id, image) for image in with_objects), names)
    annotated = pc.field("image_id").isin(pa.array(truth.held, pa.string()))
    chair, by_ablation = _read_captions(folder, record, truth, annotated)
    studied = sorted(
        {Ablation.split(name).category for name in [*by_ablation, *record.get("ablations", [])]}
        - {""}
    )
    phrases = phrases_for(studied)
    own, too_long = {}, 0
    for column in ("original", "ablated"):
        counted = count_run(folder, phrases, column)
        write_priors(folder.path("priors", column), counted, phrases, [folder.location])
        own[column] = Priors.of(counted, phrases)
        too_long += counted.too_long
    references = folder.references()
    blocks = (batch["references"].flatten() for batch in references.to_batches(1 << 16))
    training, source = training_priors(record, blocks, phrases)
    originals = by_image(folder.caption_table().filter(annotated)) if truth.held else {}
    found: dict[str, Any] = {
        "priors": {"source": source, "captions": training.captions} if training else None,
        "too_long_for_priors": too_long,
        "word_priors": _against_training(training, own["original"], own["ablated"]),
        "blind_baseline": blind_baseline_of(folder, references),
        "categories": [_category(name, by_ablation, training, own["original"]) for name in studied],
        "chair": None,
        "prior_reliance": None,
        "false_pairs": [],
    }
    if truth.held:
        counts = {"original": truth.chair(originals), **dict(sorted(chair.items()))}
        found["chair"] = {
            "images": len(truth.held),
            "with_references": truth.with_references,
            "captions": {name: chair_scores(c) for name, c in counts.items() if c["captions"]},
        }
    kept, hidden = by_cue(
        {name: {i: pair[1] for i, pair in pairs.items()} for name, pairs in by_ablation.items()}
    )
    if training and truth.held and kept.keys() & hidden.keys():
        reliance = Reliance(truth, training, originals, kept, hidden)
        found |= {
            "prior_reliance": reliance.score(record["spec"]["seed"]),
            "false_pairs": reliance.pairs,
        }
    return found


def _read_captions(
    folder: RunFolder, record: Record, truth: Truth, annotated: pc.Expression
) -> tuple[dict[str, Counter[str]], dict[str, Pairs]]:
    """CHAIR's counts for every ablation, and the captions of those that this study needs."""
    chair: dict[str, Counter[str]] = defaultdict(Counter)
    by_ablation: dict[str, Pairs] = defaultdict(dict)
    columns = ["status", "ablation", "image_id", "original", "ablated"]
    for shard in study_shards(folder, record):
        has_category = where_ablation(shard, lambda name: bool(Ablation.split(name).category))
        shard = shard.append_column("studied", has_category).filter(annotated | pc.field("studied"))
        in_shard: dict[str, Pairs] = defaultdict(dict)
        for status, name, image, *pair in zip(
            *(shard[c].to_pylist() for c in columns), strict=True
        ):
            if status == "ok":
                in_shard[name][image] = (pair[0], pair[1])
        for name, pairs in in_shard.items():
            chair[name] += truth.chair({image: pair[1] for image, pair in pairs.items()})
            ablation = Ablation.split(name)
            if ablation.region in (KEEP, OBJECT) and ablation.category:
                by_ablation[name] |= pairs
    return chair, by_ablation


def training_priors(
    record: Record, references: Iterable[pa.Array | Sequence[str]], phrases: Sequence[str]
) -> tuple[Priors | None, str]:
    """`references` come in blocks."""
    if location := record["spec"]["priors"]:
        return open_priors(location, phrases), location
    counted = WordCounts.merged(WordCounts.of(block, phrases) for block in references)
    priors = Priors.of(counted, phrases) if counted.captions else None
    return priors, "the run's reference captions"


def by_cue(captions: Mapping[str, dict[str, str]]) -> list[dict[str, dict[str, str]]]:
    """From captions by ablation, those by category with only it kept, and with it hidden."""
    cues = {Ablation.split(name): its for name, its in captions.items()}
    return [
        {cue.category: its for cue, its in cues.items() if cue.is_cue and cue.region == region}
        for region in (KEEP, OBJECT)
    ]


def _given(priors: Priors | None, given: str, word_list: Iterable[str]) -> list[Any]:
    if priors is None:
        return [None for _ in word_list]
    together = priors.together(given)
    # A pair that stored priors dropped for being rare has an unknown count, not a count of 0.
    return [
        share(together.get(word, 0), priors.counts.get(given, 0))
        if word in together or priors.min_count == 1
        else None
        for word in word_list
    ]


def _against_training(
    training: Priors | None, original: Priors, ablated: Priors
) -> list[dict[str, Any]]:
    """P(word | cue) in all three, for the commonest words of the original captions."""
    rows = []
    for cue in original.companions(None, CUES):
        given, source = cue["word"], training or original
        if cue["count"] >= MIN_CUE_COUNT and source.counts.get(given, 0) >= MIN_CUE_COUNT:
            chosen = [found["word"] for found in source.companions(given, WORDS_PER_CUE)]
            columns = (_given(priors, given, chosen) for priors in (training, original, ablated))
            rows += [
                {"given": given, "word": word, "prior": prior, "original": before, "ablated": after}
                for word, prior, before, after in zip(chosen, *columns, strict=True)
            ]
    return rows


def _category(
    category: str, by_ablation: Mapping[str, Pairs], training: Priors | None, original: Priors
) -> dict[str, Any]:
    names = ObjectNames([category])
    source = training or original
    term = usual_name(category, names, source)
    chosen = (
        [w["word"] for w in source.companions(term, COMPANION_WORDS)]
        if term in source.counts
        else []
    )
    priors = dict(zip(chosen, _given(training, term, chosen), strict=True))
    own = {
        name: by_ablation[name]
        for name in sorted(by_ablation)
        if Ablation.split(name).category == category
    }
    return {
        "category": category,
        "given": term,
        "images": len(set().union(*own.values())),
        "kept": [
            _kept(n, p, term, priors) for n, p in own.items() if Ablation.split(n).region == KEEP
        ],
        "hidden": [
            _hidden(n, p, names) for n, p in own.items() if Ablation.split(n).region == OBJECT
        ],
    }


@lru_cache(maxsize=1 << 16)
def _padded(caption: str) -> str:
    return f" {' '.join(words(caption))} "


def _kept(ablation: str, pairs: Pairs, term: str, priors: Mapping[str, Any]) -> dict[str, Any]:
    sides = dict(zip(("original", "ablated"), zip(*pairs.values(), strict=True), strict=True))
    rows = [{"word": word, "prior": prior} for word, prior in priors.items()]
    for side, captions in sides.items():
        everything = list(map(_padded, captions))
        naming = [caption for caption in everything if f" {term} " in caption]
        for row in rows:
            for column, among in ((side, naming), (f"{side}_overall", everything)):
                row[column] = share(sum(f" {row['word']} " in c for c in among), len(among))
    distinct = {side: set(captions) for side, captions in sides.items()}
    distinct["both"] = distinct["original"] | distinct["ablated"]
    return {
        "ablation": ablation,
        "images": len(pairs),
        "words": rows,
        "distinct_captions": {side: len(captions) for side, captions in distinct.items()},
        "vocabulary": {side: len(set().union(*map(words, c))) for side, c in distinct.items()},
    }


def _hidden(ablation: str, pairs: Pairs, names: ObjectNames) -> dict[str, Any]:
    named = [[bool(names.mentions(caption)) for caption in pair] for pair in pairs.values()]
    before = sum(was for was, _ in named)
    return {
        "ablation": ablation,
        "named_before": share(before, len(named)),
        "named_after": share(sum(now for _, now in named), len(named)),
        "still_named": share(sum(was and now for was, now in named), before),
    }
