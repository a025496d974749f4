"""`raycap story`."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from raycap.analysis.priors_store import count_source
from raycap.analysis.story_scores import probe_scores, story_scores
from raycap.analysis.typical_words import typical_words, visual_words
from raycap.analysis.word_counts import WordCounts
from raycap.datasets.albums import Album, read_albums
from raycap.datasets.manifest import sample_images
from raycap.errors import InputError, suggest
from raycap.metrics.meteor import require_meteor
from raycap.models.local_engine import resolve_local
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.items import ItemJob, judged, run_items
from raycap.report.storyboard import storyboard
from raycap.runs.folder import REPORT, RunFolder
from raycap.schema import Row
from raycap.seeding import digest
from raycap.spec import SpecSource, StorySpec, load_spec
from raycap.tasks.items import item_steps
from raycap.tasks.story.job import PROBES, SCHEMA, Telling, story_items, story_step
from raycap.tasks.story.telling import OBJECT_WORDS, STRATEGIES, TIERS, VERSION

log = logging.getLogger(__name__)

TYPICAL_WORDS = 12


def story(spec: SpecSource = None, **options: Any) -> RunResult:
    """Describes each album's photos alone and in sequence, and tells their story."""
    settings = load_spec(StorySpec, spec, options)
    if settings.beams > 1:
        raise InputError("--beams: a story's decoding is chosen with --strategies")
    tellings = _tellings(settings)
    files = sample_images(settings.model_copy(update={"limit": None})).images
    albums = read_albums(settings.images, files, settings.stories)
    visual, source = _visual_words(settings, albums)
    sequences = sorted({a.photos for a in albums}, key=lambda p: digest(settings.seed, "sample", p))
    chosen = set(sequences[: settings.limit])
    albums = [album for album in albums if album.photos in chosen]

    engine = resolve_local(settings.caption_settings)
    model = engine.identity | {
        "visual_words": digest(sorted(visual)),
        "version": VERSION,
        "seed": settings.seed,
    }
    items = story_items(albums, {file.file_name: file for file in files}, tellings, digest(model))
    step = partial(story_step, engine, visual, settings.seed)
    steps = item_steps("tell", settings.images, step, engine.download)
    job, folder = (
        ItemJob("story", model, items, steps, SCHEMA, "tellings", 1),
        RunFolder(settings.out),
    )
    firsts = list({album.photos: album for album in reversed(albums)}.values())[::-1]
    rows: list[Row] = []

    def sum_up() -> dict[str, Any]:
        ids = {album.story_id for album in firsts}
        told = (row for _, shard in folder.shards() for row in shard.to_pylist())
        rows.extend(row for row in told if row["story_id"] in ids and row["status"] == "ok")
        rows.sort(
            key=lambda r: (tellings.index(Telling(*(r[f] for f in Telling._fields))), r["story_id"])
        )
        return {"visual_words": {"source": source, "count": len(visual)}} | _summary(
            rows, albums, settings.seed
        )

    def write_page(summary: dict[str, Any]) -> None:
        folder.write(REPORT, storyboard(summary, folder.stored_record(), firsts, rows))

    return judged(job, folder, run_items(job, settings, folder, sum_up, then=write_page))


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
    from raycap.models.sentence_encoder import SentenceEmbedder

    embedder = SentenceEmbedder()

    def embed(texts: Sequence[str]) -> np.ndarray:
        return embedder.vectors(texts).numpy()

    by_photos: dict[tuple[str, ...], list[str]] = defaultdict(list)
    by_tier: dict[str, list[str]] = defaultdict(list)
    for album in albums:
        by_photos[album.photos] += [" ".join(album.sentences)] * bool(album.sentences)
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
