"""`raycap train captioner` and `raycap train region`: features first, then the transformer."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow.compute as pc

from raycap import storage
from raycap.captioners.small.design import (
    CAPTIONER,
    CONFIG,
    REGION,
    WEIGHTS,
    Design,
    EncoderChoice,
    split_words,
    vocabulary_of,
)
from raycap.datasets.caption_files import read_caption_blocks
from raycap.datasets.manifest import sample_images
from raycap.datasets.referring import read_referring
from raycap.errors import InputError
from raycap.execution.cluster import one_ray
from raycap.execution.job import Job
from raycap.execution.work import WorkUnit
from raycap.metrics.corpus import CorpusScorer
from raycap.metrics.variety import variety
from raycap.nn.files import ModelFiles
from raycap.options import takes
from raycap.runs.actor_log import ActorLog
from raycap.runs.folder import CHECKPOINT, RECORD, REPORT, SUMMARY, RunFolder, json_bytes
from raycap.runs.keys import file_key
from raycap.runs.lifecycle import RunResult, continued_record, continuing
from raycap.runs.record import new_record
from raycap.schema import FORMAT_VERSION, ImageRecord, Row
from raycap.seeding import digest
from raycap.spec import JobSpec
from raycap.words import words
from raycap.workflows.train.options import CaptionerSpec, RegionSpec, TrainSpec
from raycap.workflows.train.report import loss_plot, training_page
from raycap.workflows.train.splits import held_out, split_images, usable
from raycap.workflows.train.steps import SCHEMA, feature_steps
from raycap.workflows.train.train_config import Sample, TrainConfig, TrainResult

log = logging.getLogger(__name__)

TRAINING, FEATURES = "training", "features"
EXAMPLES = 12
RECIPE = ("epochs", "patience", "batch", "learning_rate", "seed")


@takes(CaptionerSpec)
def train_captioner(spec: CaptionerSpec) -> RunResult:
    """Trains a captioner into `out`, which `--model` then takes, or goes on with that."""
    manifest = sample_images(spec, spec.captions)
    splits = split_images(spec, manifest)
    corpus = _corpus(spec, splits)
    encoder = EncoderChoice.resolve(spec.encoder, spec.encoder_model)
    views = {
        image.file_name: _views(image, encoder, spec, augment=split == "train")
        for split, images in splits.items()
        for image in images
    }
    units = [_unit(image, views[image.file_name]) for some in splits.values() for image in some]
    told = {
        split: [(views[i.file_name], i.references) for i in its] for split, its in splits.items()
    }
    training = _Training(spec, "captioner", encoder, digest(told, corpus))
    if finished := training.finished():
        return finished
    with continuing(training.folder, training.record), one_ray():
        stored, shape = training.encode(units, manifest.problems)
        key_of = {name: rows[0]["key"] for name, rows in views.items()}
        splits = {s: [i for i in its if key_of[i.file_name] in stored] for s, its in splits.items()}
        said = [text for image in splits["train"] for text in usable(image.references)]
        vocabulary = vocabulary_of(said, spec.min_count)
        design = Design(CAPTIONER, encoder, vocabulary, *shape, spec.width, spec.layers)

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
            corpus=list(map(design.tokens, corpus + said)) if spec.corpus else [],
            corpus_epochs=spec.corpus_epochs if spec.corpus else 0,
            shown=[key_of[image.file_name] for its in judged.values() for image in its],
        )


@takes(RegionSpec)
def train_region(spec: RegionSpec) -> RunResult:
    """Trains p(phrase | crop, whole image, position) into `out`, for `raycap ground`."""
    start = ModelFiles.resolve(spec.start) if spec.start else None
    if not (base := start and Design.read(start)) and start:
        raise InputError(f"--start {spec.start}: not a model that raycap trained")
    encoder = base.encoder if base else EncoderChoice.resolve(spec.encoder, spec.encoder_model)
    manifest = sample_images(spec)
    referring = read_referring(spec.queries, manifest.images, spec.split)
    phrases: dict[str, dict[tuple[float, ...], list[str]]] = {}
    for query in referring.queries:
        if problem := query.problem or (not query.box and "no box"):
            manifest.problems[f"queries: {problem}"] += 1
        elif query.box:
            phrases.setdefault(query.file_name, {}).setdefault(query.box, []).append(query.text)
    if len(phrases) < 2:
        raise InputError(f"{spec.queries}: nothing to train on; two images at least need boxes")
    units = [
        _unit(image, [_row(image, encoder, box=box) for box in phrases[image.file_name]])
        for image in manifest.images
        if image.file_name in phrases
    ]
    rows = [(row, phrases[row["file_name"]][row["box"]]) for unit in units for row in unit.rows]
    training = _Training(spec, "region", encoder, digest(rows, start and start.revision))
    if finished := training.finished():
        return finished
    with continuing(training.folder, training.record), one_ray():
        stored, shape = training.encode(units, manifest.problems)
        chosen = held_out(list(phrases), spec.validation_share, spec.seed)
        splits = [
            [
                (r["key"], said)
                for r, said in rows
                if r["key"] in stored and (r["file_name"] in chosen) == held
            ]
            for held in (False, True)
        ]
        texts = (text for _, said in splits[0] for text in said)
        vocabulary = vocabulary_of(texts, spec.min_count, base.vocabulary if base else ())
        size = (base.width, base.layers) if base else (spec.width, spec.layers)
        design = Design(REGION, encoder, vocabulary, *shape, *size, spec.context, spec.position)
        train, validation = (
            [Sample([key], list(map(design.tokens, said))) for key, said in split]
            for split in splits
        )
        counts = {"regions": {"train": len(train), "validation": len(validation)}}
        return training.learn(design, train, validation, counts, manifest.problems, start=start)


def _row(image: ImageRecord, encoder: EncoderChoice, **view: Any) -> Row:
    key = file_key(digest(encoder.kind, encoder.revision, encoder.side, view), image)
    return {"key": key, "file_name": image.file_name, **view}


def _unit(image: ImageRecord, rows: list[Row]) -> WorkUnit:
    return WorkUnit([replace(image, references=[])], rows)


def _views(
    image: ImageRecord, encoder: EncoderChoice, spec: CaptionerSpec, *, augment: bool
) -> list[Row]:
    has_sides = any({"left", "right"}.intersection(words(text)) for text in image.references)
    flips = [False, True] if augment and spec.flip and not has_sides else [False]
    crops = [None, spec.seed] if augment and spec.crop else [None]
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
    learned: TrainResult, splits: Mapping[str, Sequence[ImageRecord]], key_of: Mapping[str, str]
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
        stated = spec.as_json()
        incidental = {*JobSpec.options(), "workers", "reuse"} - {"seed"}
        fixed = {
            k: v for k, v in stated.items() if k not in incidental and not isinstance(v, str | list)
        }
        model = fixed | {"encoder": asdict(encoder), "data": data}
        self.record = new_record(f"train {kind}", stated, model=model)

    def finished(self) -> RunResult | None:
        if not (stored := continued_record(self.folder, self.record)):
            self._out.refuse_foreign_files((CONFIG, WEIGHTS, REPORT, RECORD))
        if stored.get("state") == "finished" and storage.exists(self._out.path(WEIGHTS)):
            return RunResult(self._out.location, self.folder.read_json(SUMMARY) or {})
        return None

    def encode(
        self, units: Sequence[WorkUnit], problems: Counter[str]
    ) -> tuple[set[str], tuple[int, int]]:
        """The keys that have features, and the shape of those."""
        spec, folder = self._spec, RunFolder(self.folder.path(FEATURES))
        earlier = spec.reuse and RunFolder.open(storage.join(spec.reuse, TRAINING, FEATURES))
        steps = feature_steps(spec.images, self._encoder)
        record = new_record(FEATURES, spec, model=asdict(self._encoder))
        Job(
            spec, folder, record, steps, SCHEMA, "views", units, [earlier] if earlier else []
        ).complete()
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
        evaluate: Callable[[TrainResult], dict[str, Any]] = lambda _: {
            "scores": [],
            "examples": [],
        },
        **more: Any,
    ) -> RunResult:
        from raycap.workflows.train.graph import learn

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
        config = TrainConfig(design, train, validation, **recipe, **more)
        with ActorLog(self.folder) as actor_log:
            learned = learn(config, self._spec, actor_log)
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
        return RunResult(self._out.location, summary)
