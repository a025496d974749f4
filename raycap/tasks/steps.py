"""The four things done to a job: read, ablate, caption, score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import cv2

from raycap.ablation.names import WORDS_IN_PROMPT
from raycap.ablation.prompt import with_words
from raycap.ablation.scene import Scene, Skipped
from raycap.datasets.image_files import ImageReader, Unread, orientation_of, pixels_of
from raycap.datasets.images import BadImage
from raycap.metrics.scoring import Scorer
from raycap.models.engine import Engine
from raycap.models.interface import Caption, Captioner, Part, Preprocessor, Request, View
from raycap.schema import ImageRecord, Row
from raycap.spec import RunSpec
from raycap.tasks.job import Job
from raycap.tasks.variant_files import ORIGINAL, save_variant
from raycap.tasks.work import Steps


def study_steps(spec: RunSpec, engine: Engine, scorer: Scorer | None) -> Steps:
    save_to = spec.out if spec.save_variants else None
    prompt = partial(with_words, spec.words_prompt, engine.settings.prompt or "")
    return Steps(
        ("ablate", "caption"),
        read=partial(Read, spec.images),
        prepare=lambda: Ablate(engine.preprocessor(), spec.seed, save_to, prompt),
        model=lambda device, threads: CaptionJobs(engine.captioner(device, threads)),
        score=partial(Score, scorer) if scorer else None,
        download=engine.download,
        model_is_remote=engine.is_remote,
    )


class Read:
    def __init__(self, images: str) -> None:
        self._reader = ImageReader(images)

    def __call__(self, jobs: Sequence[Job]) -> None:
        for job, data in zip(jobs, self._reader([job.image for job in jobs]), strict=True):
            if isinstance(data, Unread):
                job.fail(data.reason, retry=data.retry)
            else:
                job.data = data


class Ablate:
    def __init__(
        self,
        preprocessor: Preprocessor,
        seed: int,
        save_to: str | None = None,
        prompt: Callable[[ImageRecord], str] | None = None,
    ) -> None:
        self._preprocessor, self._seed, self._save_to = preprocessor, seed, save_to
        self._prompt = prompt
        cv2.setNumThreads(1)  # the pool of actors is the parallelism

    def __call__(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            try:
                self._ablate(job)
            except BadImage as error:
                job.fail(str(error), retry=False)

    def _ablate(self, job: Job) -> None:
        scene = Scene(pixels_of(job.data, job.image), job.image, self._seed)
        original, view_of = self._preprocessor.prepare(scene.pixels)
        if self._save_to:
            save_variant(self._save_to, job.image.image_id, ORIGINAL, scene.pixels)
        parts: dict[bytes, Part] = {part.digest: part for part in original.parts.values()}
        views: list[View] = []
        job.rows = []
        for key, ablation in job.variants.items():
            try:
                if ablation is None:
                    raise Skipped("no requested ablation applies to this image")
                pixels, region = scene.variant(ablation)
            except Skipped as reason:
                job.rows.append(job.row(key, "skipped", str(reason)))
                continue
            if self._save_to:
                save_variant(self._save_to, job.image.image_id, ablation.name, pixels)
            prompt = (
                self._prompt(job.image) if self._prompt and ablation == WORDS_IN_PROMPT else None
            )
            views.append(view := view_of(pixels, prompt))
            # Equal parts become one object, which is then sent once.
            view.parts.update(
                {name: parts.setdefault(p.digest, p) for name, p in view.parts.items()}
            )
            identical = view.key == original.key
            job.rows.append(job.row(key, "ok") | {"area": region.area, "identical": identical})
        orientation = orientation_of(job.data, job.image)
        for row in job.rows:
            row |= {"outside_boxes": scene.outside_boxes, "orientation": orientation}
        job.request = Request(original, views, job.known)


class CaptionJobs:
    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner

    def __call__(self, jobs: Sequence[Job]) -> None:
        replies = self._captioner.caption([job.request for job in jobs if job.request])
        for job, reply in zip(jobs, replies, strict=True):
            original = reply.original
            for row in job.rows:
                row |= original_columns(original)
            shown = [row for row in job.rows if row["status"] == "ok"]
            for row, variant in zip(shown, reply.variants, strict=True):
                row["ablated"] = variant.text
                row["truncated"] = original.truncated or variant.truncated
                before, after = original.original_logprob, variant.original_logprob
                row["logprob_drop"] = None if before is None or after is None else before - after


def original_columns(original: Caption) -> Row:
    return {
        "original": original.text,
        "truncated": original.truncated,
        "original_tokens": list(original.tokens),
        "original_logprob": original.original_logprob,
        "original_truncated": original.truncated,
    }


def original_of(row: Row) -> Caption:
    tokens, truncated = tuple(row["original_tokens"]), row["original_truncated"]
    logprob = row["original_logprob"]
    return Caption(row["original"], tokens, truncated, None if logprob is None else (logprob,))


class Score:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        scorer.score(["a cat"], ["a dog"], [[]])  # loads its models while the captioner loads too

    def __call__(self, jobs: Sequence[Job]) -> None:
        pairs = [(row, job.image) for job in jobs for row in job.rows if row["status"] == "ok"]
        scores = self._scorer.score(
            [row["original"] for row, _ in pairs],
            [row["ablated"] for row, _ in pairs],
            [image.references for _, image in pairs],
        )
        for metric, values in scores.items():
            for (row, _), value in zip(pairs, values, strict=True):
                row[metric] = value
