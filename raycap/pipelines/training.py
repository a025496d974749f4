"""`raycap train captioner` and `raycap train region`: features first, then the transformer."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow.compute as pc

from raycap import storage
from raycap.analysis.variety import variety
from raycap.datasets.caption_files import read_caption_blocks
from raycap.datasets.manifest import sample_images
from raycap.datasets.referring import read_referring
from raycap.errors import InputError
from raycap.metrics.corpus import CorpusScorer
from raycap.models.files import ModelFiles
from raycap.models.small.design import (
    CAPTIONER,
    CONFIG,
    REGION,
    WEIGHTS,
    Design,
    EncoderChoice,
    split_words,
    vocabulary_of,
)
from raycap.models.small.lesson import Learned, Lesson, Sample
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.items import ItemJob, run_items
from raycap.pipelines.resuming import continued_record, continuing
from raycap.report.training import loss_plot, training_page
from raycap.runs.actor_log import ActorLog
from raycap.runs.folder import CHECKPOINT, RECORD, REPORT, SUMMARY, RunFolder, json_bytes
from raycap.runs.record import new_record, now
from raycap.schema import FORMAT_VERSION, ImageRecord, Row
from raycap.seeding import digest
from raycap.spec import CaptionerSpec, JobSpec, RegionSpec, SpecSource, TrainSpec, load_spec
from raycap.tasks.features import SCHEMA, feature_steps
from raycap.tasks.items import Item
from raycap.tasks.plan import file_key
from raycap.tasks.splits import held_out, split_images, usable
from raycap.words import words

log = logging.getLogger(__name__)

TRAINING, FEATURES = "training", "features"
EXAMPLES = 12
RECIPE = ("epochs", "patience", "batch", "learning_rate", "seed")


def train_captioner(spec: SpecSource = None, **options: Any) -> RunResult:
    """Trains a captioner into `out`, which `--model` then takes, or goes on with that."""
    settings = load_spec(CaptionerSpec, spec, options)
    manifest = sample_images(settings, settings.captions)
    splits = split_images(settings, manifest)
    corpus = _corpus(settings, splits)
    encoder = EncoderChoice.resolve(settings.encoder, settings.encoder_model)
    views = {
        image.file_name: _views(image, encoder, settings, augment=split == "train")
        for split, images in splits.items()
        for image in images
    }
    items = [_item(image, views[image.file_name]) for some in splits.values() for image in some]
    told = {
        split: [(views[i.file_name], i.references) for i in its] for split, its in splits.items()
    }
    training = _Training(settings, "captioner", encoder, digest(told, corpus))
    if finished := training.finished():
        return finished
    with continuing(training.folder, training.record):
        stored, shape = training.encode(items, manifest.problems)
        key_of = {name: rows[0]["key"] for name, rows in views.items()}
        splits = {s: [i for i in its if key_of[i.file_name] in stored] for s, its in splits.items()}
        said = [text for image in splits["train"] for text in usable(image.references)]
        vocabulary = vocabulary_of(said, settings.min_count)
        design = Design(CAPTIONER, encoder, vocabulary, *shape, settings.width, settings.layers)

        def sample(image: ImageRecord) -> Sample:
            keys = [row["key"] for row in views[image.file_name] if row["key"] in stored]
            return Sample(keys, list(map(design.tokens, usable(image.references))))

        judged = {split: its for split, its in splits.items() if split != "train" and its}
        return training.learn(
            design,
            list(map(sample, splits["train"])),
            list(map(sample, splits["validation"])),
            {"images": {split: len(its) for split, its in splits.items()}},
            manifest.problems,
            lambda learned: _evaluation(learned, judged, key_of),
            corpus=list(map(design.tokens, corpus + said)) if settings.corpus else [],
            corpus_epochs=settings.corpus_epochs if settings.corpus else 0,
            shown=[key_of[image.file_name] for its in judged.values() for image in its],
        )


def train_region(spec: SpecSource = None, **options: Any) -> RunResult:
    """Trains p(phrase | crop, whole image, position) into `out`, for `raycap ground`."""
    settings = load_spec(RegionSpec, spec, options)
    start = ModelFiles.resolve(settings.start) if settings.start else None
    if not (base := start and Design.read(start)) and start:
        raise InputError(f"--start {settings.start}: not a model that raycap trained")
    encoder = (
        base.encoder if base else EncoderChoice.resolve(settings.encoder, settings.encoder_model)
    )
    manifest = sample_images(settings)
    referring = read_referring(settings.queries, manifest.images, settings.split)
    phrases: dict[str, dict[tuple[float, ...], list[str]]] = {}
    for query in referring.queries:
        if problem := query.problem or (not query.box and "no box"):
            manifest.problems[f"queries: {problem}"] += 1
        elif query.box:
            phrases.setdefault(query.file_name, {}).setdefault(query.box, []).append(query.text)
    if len(phrases) < 2:
        raise InputError(f"{settings.queries}: nothing to train on; two images at least need boxes")
    items = [
        _item(image, [_row(image, encoder, box=box) for box in phrases[image.file_name]])
        for image in manifest.images
        if image.file_name in phrases
    ]
    rows = [(row, phrases[row["file_name"]][row["box"]]) for item in items for row in item.rows]
    training = _Training(settings, "region", encoder, digest(rows, start and start.revision))
    if finished := training.finished():
        return finished
    with continuing(training.folder, training.record):
        stored, shape = training.encode(items, manifest.problems)
        chosen = held_out(list(phrases), settings.validation_share, settings.seed)
        splits = [
            [
                (r["key"], said)
                for r, said in rows
                if r["key"] in stored and (r["file_name"] in chosen) == held
            ]
            for held in (False, True)
        ]
        texts = (text for _, said in splits[0] for text in said)
        vocabulary = vocabulary_of(texts, settings.min_count, base.vocabulary if base else ())
        size = (base.width, base.layers) if base else (settings.width, settings.layers)
        design = Design(
            REGION, encoder, vocabulary, *shape, *size, settings.context, settings.position
        )
        train, validation = (
            [Sample([key], list(map(design.tokens, said))) for key, said in split]
            for split in splits
        )
        counts = {"regions": {"train": len(train), "validation": len(validation)}}
        return training.learn(design, train, validation, counts, manifest.problems, start=start)


def _row(image: ImageRecord, encoder: EncoderChoice, **view: Any) -> Row:
    key = file_key(digest(encoder.kind, encoder.revision, encoder.side, view), image)
    return {"key": key, "file_name": image.file_name, **view}


def _item(image: ImageRecord, rows: list[Row]) -> Item:
    return Item([replace(image, references=[])], rows)


def _views(
    image: ImageRecord, encoder: EncoderChoice, spec: CaptionerSpec, *, augment: bool
) -> list[Row]:
    has_sides = any({"left", "right"}.intersection(words(text)) for text in image.references)
    flips = [False, *[True] * (augment and spec.flip and not has_sides)]
    crops = [None, *[spec.seed] * (augment and spec.crop)]
    return [_row(image, encoder, flip=flip, crop=crop) for flip in flips for crop in crops]


def _corpus(spec: CaptionerSpec, splits: Mapping[str, Sequence[ImageRecord]]) -> list[str]:
    """Without the held-out captions, which a corpus made of caption files may well hold."""
    held = [*splits["validation"], *splits["test"]] if spec.corpus else []
    secret = {tuple(split_words(text)) for image in held for text in image.references}
    texts = (
        t for file in spec.corpus for block in read_caption_blocks(file) for t in block.to_pylist()
    )
    found = [text for text in usable(texts) if tuple(split_words(text)) not in secret]
    if spec.corpus and not found:
        raise InputError(f"{spec.corpus[0]}: --corpus holds no sentence of a caption's length")
    return found


def _evaluation(
    learned: Learned, splits: Mapping[str, Sequence[ImageRecord]], key_of: Mapping[str, str]
) -> dict[str, Any]:
    scores, examples = [], []
    for split, images in splits.items():
        scorer = CorpusScorer([image.references for image in images])
        for decoding, by_key in learned.captions.items():
            captions = [by_key[key_of[image.file_name]] for image in images]
            named = {"split": split, "decoding": decoding, "images": len(images)}
            scores.append(named | scorer(captions) | variety(captions))
            examples = [
                {"file_name": image.file_name, "caption": caption, "reference": image.references[0]}
                for image, caption in zip(images[:EXAMPLES], captions, strict=False)
            ]
    return {"scores": scores, "examples": examples}


class _Training:
    """The model goes in `out`, and all that made it in `out/training`."""

    def __init__(self, spec: TrainSpec, kind: str, encoder: EncoderChoice, data: str) -> None:
        self._spec, self._encoder = spec, encoder
        self._out, self.folder = RunFolder(spec.out), RunFolder(storage.join(spec.out, TRAINING))
        stated = spec.model_dump(mode="json")
        incidental = {*JobSpec.model_fields, "workers", "reuse"} - {"seed"}
        fixed = {
            k: v for k, v in stated.items() if k not in incidental and not isinstance(v, str | list)
        }
        model = fixed | {"encoder": asdict(encoder), "data": data}
        self.record = new_record(f"train {kind}", spec=stated, model=model)

    def finished(self) -> RunResult | None:
        if not (stored := continued_record(self.folder, self.record)):
            self._out.refuse_foreign_files((CONFIG, WEIGHTS, REPORT, RECORD))
        if stored.get("state") == "finished" and storage.exists(self._out.path(WEIGHTS)):
            return RunResult(self._out.location, self.folder.read_json(SUMMARY) or {})
        return None

    def encode(
        self, items: Sequence[Item], problems: Counter[str]
    ) -> tuple[set[str], tuple[int, int]]:
        """The keys that have features, and the shape of those."""
        spec, folder = self._spec, RunFolder(self.folder.path(FEATURES))
        earlier = spec.reuse and RunFolder.open(storage.join(spec.reuse, TRAINING, FEATURES))
        steps = feature_steps(spec.images, self._encoder)
        job = ItemJob(FEATURES, asdict(self._encoder), items, steps, SCHEMA, "views", 32)
        run_items(job, spec, folder, reuse=[earlier.location] if earlier else [])
        rows = folder.table(["key", "status", "file_name", "tokens", "width"])
        ok = rows.filter(pc.field("status") == "ok")
        problems["unreadable images"] = len(rows["file_name"].unique()) - len(
            ok["file_name"].unique()
        )
        if not len(ok):
            raise InputError(f"{spec.images}: nothing to train on; no image could be read")
        return set(ok["key"].to_pylist()), (ok["tokens"][0].as_py(), ok["width"][0].as_py())

    def learn(
        self,
        design: Design,
        train: list[Sample],
        validation: list[Sample],
        counts: dict[str, Any],
        problems: Counter[str],
        evaluate: Callable[[Learned], dict[str, Any]] = lambda _: {"scores": [], "examples": []},
        **more: Any,
    ) -> RunResult:
        from raycap.pipelines.train_graph import learn

        if not (train and validation):
            raise InputError(
                f"{self._spec.images}: nothing to train on; too few images are readable"
            )
        for problem, count in (+problems).items():
            log.warning("%s: %d", problem, count)
        recipe = {name: getattr(self._spec, name) for name in RECIPE}
        recipe |= {
            "features": self.folder.path(FEATURES),
            "checkpoint": self.folder.path(CHECKPOINT),
        }
        lesson = Lesson(design, train, validation, **recipe, **more)
        with ActorLog(self.folder) as actor_log:
            learned = learn(lesson, self._spec, actor_log)
        summary = {
            "format_version": FORMAT_VERSION,
            **counts,
            "vocabulary": len(design.vocabulary),
            "input_problems": dict(+problems),
            "history": learned.history,
            **evaluate(learned),
        }
        self.folder.write("loss.svg", plot := loss_plot(learned.history))
        self.folder.write_json(SUMMARY, summary)
        storage.write(self._out.path(REPORT), training_page(summary, self.record, plot))
        storage.write(self._out.path(WEIGHTS), learned.weights)
        storage.write(self._out.path(CONFIG), json_bytes(design.as_json()))
        self.folder.write_json(RECORD, self.record | {"state": "finished", "finished": now()})
        return RunResult(self._out.location, summary)
