"""`raycap story`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from raycap.captioners.kinds import resolve_local
from raycap.datasets.manifest import sample_images
from raycap.errors import InputError, suggest
from raycap.execution.job import Job
from raycap.execution.work import Steps
from raycap.metrics.meteor import require_meteor
from raycap.metrics.priors.counts import WordCounts
from raycap.metrics.priors.store import count_source
from raycap.metrics.priors.typical import typical_words, visual_words
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult
from raycap.runs.record import Record, new_record
from raycap.schema import Row
from raycap.seeding import digest
from raycap.workflows.story.albums import Album, read_albums
from raycap.workflows.story.analysis import probe_scores, story_scores
from raycap.workflows.story.options import StorySpec
from raycap.workflows.story.report import storyboard
from raycap.workflows.story.steps import PROBES, SCHEMA, Telling, story_step, story_units
from raycap.workflows.story.telling import OBJECT_WORDS, STRATEGIES, TIERS, VERSION

log = logging.getLogger(__name__)

TYPICAL_WORDS = 12


@takes(StorySpec)
def story(spec: StorySpec) -> RunResult:
    """Describes each album's photos alone and in sequence, and tells their story."""
    if spec.beams > 1:
        raise InputError("--beams: a story's decoding is chosen with --strategies")
    tellings = _tellings(spec)
    files = list(sample_images(spec.updated(limit=None)).images)
    albums = read_albums(spec.images, files, spec.stories)
    visual, source = _visual_words(spec, albums)
    sequences = sorted({a.photos for a in albums}, key=lambda p: digest(spec.seed, "sample", p))
    chosen = set(sequences[: spec.limit])
    albums = [album for album in albums if album.photos in chosen]

    engine = resolve_local(spec.caption_settings)
    model = engine.identity | {
        "visual_words": digest(sorted(visual)),
        "version": VERSION,
        "seed": spec.seed,
    }
    units = story_units(albums, {file.file_name: file for file in files}, tellings, digest(model))
    steps = Steps(
        "tell", spec.images, partial(story_step, engine, visual, spec.seed), 1, engine.download
    )
    folder, record = RunFolder(spec.out), new_record("story", spec, model=model)
    firsts = list({album.photos: album for album in reversed(albums)}.values())[::-1]
    rows: list[Row] = []

    def findings() -> dict[str, Any]:
        ids = {album.story_id for album in firsts}
        told = (row for _, shard in folder.shards() for row in shard.to_pylist())
        rows.extend(row for row in told if row["story_id"] in ids and row["status"] == "ok")
        rows.sort(
            key=lambda r: (tellings.index(Telling(*(r[f] for f in Telling._fields))), r["story_id"])
        )
        return {"visual_words": {"source": source, "count": len(visual)}} | _summary(
            rows, albums, spec.seed
        )

    def page(summary: dict[str, Any], record: Record) -> bytes:
        return storyboard(summary, record, firsts, rows)

    return Job(
        spec, folder, record, steps, SCHEMA, "tellings", units, findings=findings, page=page
    ).run()


def _chosen(option: str, asked: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    names = [name.lower().replace("_", "-") for name in (known if asked is None else asked)]
    for name in set(names) - {*known, "none"}:
        raise InputError(f"--{option}: unknown {name!r}; {suggest(name, known)}")
    return [name for name in known if name in names]


def _tellings(spec: StorySpec) -> list[Telling]:
    """The probes take the last of the strategies."""
    tiers = _chosen("tiers", spec.tiers, TIERS)
    found = [Telling(tier, "greedy") for tier in tiers if tier != "story"]
    if "story" in tiers and (strategies := _chosen("strategies", spec.strategies, STRATEGIES)):
        found += [Telling("story", strategy) for strategy in strategies]
        found += [
            Telling("story", strategies[-1], p) for p in _chosen("probes", spec.probes, PROBES)
        ]
    if not found:
        raise InputError("nothing to tell: --tiers and --strategies each need one at least")
    return found


def _visual_words(spec: StorySpec, albums: Sequence[Album]) -> tuple[frozenset[str], str]:
    captions, stories = (
        count_source(file, ())
        if file
        else WordCounts.of([t for a in albums for t in getattr(a, own)])
        for file, own in ((spec.caption_text, "descriptions"), (spec.story_text, "sentences"))
    )
    if captions.captions and stories.captions:
        source = f"{captions.captions:,} captions against {stories.captions:,} story sentences"
        return visual_words(captions, stories), source
    if spec.caption_text or spec.story_text:
        raise InputError(
            "visual words need both --caption-text and --story-text, with text in them"
        )
    return OBJECT_WORDS, "the names of COCO's objects"


def _summary(rows: Sequence[Row], albums: Sequence[Album], seed: int) -> dict[str, Any]:
    from raycap.perception.sentence_encoder import SentenceEmbedder

    embedder = SentenceEmbedder()

    def embed(texts: Sequence[str]) -> np.ndarray:
        return embedder.vectors(texts).numpy()

    by_photos: dict[tuple[str, ...], list[str]] = defaultdict(list)
    by_tier: dict[str, list[str]] = defaultdict(list)
    for album in albums:
        if album.sentences:
            by_photos[album.photos].append(" ".join(album.sentences))
    references = {album.story_id: by_photos[album.photos] for album in albums}
    plain = [row for row in rows if not row["probe"]]
    # Of the strategies, the last stands for the story tier.
    for row in {(row["story_id"], row["tier"]): row for row in plain}.values():
        by_tier[row["tier"]] += row["sentences"]
    counted = {tier: WordCounts.of(sentences) for tier, sentences in by_tier.items()}
    return {
        "sequences": len({row["story_id"] for row in plain}),
        "with_missing_photos": len({row["story_id"] for row in plain if row["missing"]}),
        "scores": story_scores(
            plain, references, embed, any(by_photos.values()) and _has_meteor(), seed
        ),
        "probes": probe_scores(rows, embed, seed),
        "typical_words": typical_words(counted, TYPICAL_WORDS),
    }


def _has_meteor() -> bool:
    try:
        require_meteor()
    except InputError as error:
        log.warning("There will be no METEOR scores. %s", error)
        return False
    return True
