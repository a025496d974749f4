"""A study's work units, and what is done to them: ablate, caption, score."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import cv2
import numpy as np
import pyarrow as pa

from raycap.ablation.canvas import Skipped
from raycap.ablation.names import NOISE, WORDS_IN_PROMPT, Ablation
from raycap.ablation.prompt import with_words
from raycap.ablation.regions import REGIONS
from raycap.ablation.scene import Scene
from raycap.ablation.writing import word_for
from raycap.captioners.engine import Engine
from raycap.captioners.interface import Caption, Part, Preprocessor, Request, View
from raycap.datasets.image_files import orientation_of, stored_size
from raycap.execution.work import Portion, Steps, WorkUnit
from raycap.memory import release_unused
from raycap.metrics.scoring import Scorer
from raycap.schema import METRIC_TYPES, ImageRecord, Pixels
from raycap.workflows.study.captioning import caption_units, original_of
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.originals import Originals
from raycap.workflows.study.plan import Plan, PlannedRows, labels_of_row, row_name
from raycap.workflows.study.variant_files import ORIGINAL, save_variant

# A packet's files wait in memory, and are decoded one at a time.
PACKET_FILE_BYTES = 32 << 20
PIXELS_PER_FILE_BYTE = 4  # of a typical JPEG, for an image whose size is not annotated
PORTION = 4096  # images
MIN_UNIT_VIEWS, MAX_UNIT_TILES = 6, 400


def study_steps(spec: RunSpec, engine: Engine, scorer: Scorer | None) -> Steps:
    save_to = spec.out if spec.save_variants else None
    prompt = partial(with_words, spec.words_prompt, engine.settings.prompt or "")
    seed = spec.seed
    return Steps(
        "caption",
        spec.images,
        lambda device, threads: partial(caption_units, engine.captioner(device, threads)),
        engine.tiles_per_packet,
        engine.download,
        prepare=lambda: Ablate(engine.preprocessor(), seed, save_to, prompt),
        score=partial(Score, scorer) if scorer else None,
        first_name="ablate",
        packet_bytes=PACKET_FILE_BYTES,
        remote_requests=engine.settings.concurrency if engine.is_remote else 0,
        model_bytes=engine.memory,
        path=engine.path,
        fallback=lambda: study_steps(spec, engine.plain(), scorer),
        shared=engine,
    )


def study_portions(
    plan: Plan,
    marked: np.ndarray,
    originals: Originals,
    looks: Sequence[int] | None = None,
) -> Iterator[Portion]:
    """The marked rows. With `looks`, in the seeded order, and no packet reaches across a look."""
    ranks = plan.images.stored_order() if looks is None else np.arange(len(plan.images))
    ranks = ranks[plan.has_any(ranks, marked)]
    follows_look = np.diff(np.searchsorted(looks or [], ranks, "right"), prepend=0) > 0
    for start in range(0, len(ranks), PORTION):
        release_unused()  # or the gaps between the packed portions would outgrow them
        some, starts = ranks[start : start + PORTION], follows_look[start : start + PORTION]
        yield partial(_units, plan.part(some, marked), originals.of(some), starts)
    plan.images.move_to_disk()  # only a new graph would need it again


def _units(
    rows: PlannedRows, originals: pa.Table, follows_look: np.ndarray, engine: Engine
) -> Iterator[WorkUnit]:
    for planned, stored, starts in zip(rows, originals.to_pylist(), follows_look, strict=True):
        known = None if stored["original"] is None else original_of(stored)
        units = study_units(planned.image, planned.variants, known, engine)
        units[0].starts_packet = bool(starts)
        yield from units


def study_units(
    image: ImageRecord,
    variants: Mapping[str, Ablation | None],
    known: Caption | None,
    engine: Engine,
) -> list[WorkUnit]:
    """A unit's cost is its distinct tiles, and an image with many variants is split."""
    pixels = math.prod(image.sizes[0]) if image.sizes else PIXELS_PER_FILE_BYTE * stored_size(image)
    whole = engine.view_tiles(pixels)
    # Splitting an image means captioning its original twice, so a unit may exceed a packet.
    most = max(1.6 * engine.tiles_per_packet, min(MIN_UNIT_VIEWS * whole, MAX_UNIT_TILES))
    units: list[WorkUnit] = []
    for key, ablation in variants.items():
        cost = 0.0
        if ablation:
            is_small = ablation == NOISE or REGIONS[ablation.region].follows_text
            cost = engine.view_tiles(pixels, is_small)
        if not units or units[-1].cost + cost > most:
            units.append(WorkUnit([image], [], known, cost=whole))
        row = {"key": key, "file_name": image.file_name, "ablation": row_name(ablation)}
        units[-1].rows.append(row | labels_of_row(image, ablation) | {"variant": ablation})
        units[-1].cost += cost
    return units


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

    def __call__(self, unit: WorkUnit) -> None:
        (image,), (data,) = unit.files, unit.data
        assert isinstance(data, bytes)
        scene = Scene(unit.photo, image, self._seed)
        original, view_of = self._preprocessor.prepare(scene.pixels)
        if image.prompt:
            original = view_of(scene.pixels, image.prompt)
        self._save(image, ORIGINAL, scene.pixels)
        parts: dict[bytes, Part] = {part.digest: part for part in original.parts.values()}
        views: list[View] = []
        of_image = {
            "outside_boxes": scene.outside_boxes,
            "orientation": orientation_of(data, image),
        }
        for row in unit.rows:
            row |= of_image
            try:
                if (ablation := row["variant"]) is None:
                    raise Skipped("no requested ablation applies to this image")
                if ablation.writes and ablation.size.lower() in (image.categories or ()):
                    raise Skipped("the image holds the object that the word names")
                pixels, region = scene.variant(ablation)
            except Skipped as reason:
                row |= {"status": "skipped", "reason": str(reason)}
                continue
            self._save(image, ablation.name, pixels)
            prompt = image.prompt or None
            if self._prompt and ablation == WORDS_IN_PROMPT:
                prompt = self._prompt(image)
            views.append(view := view_of(pixels, prompt))
            # Equal parts become one object, which is then sent once.
            view.parts.update(
                {name: parts.setdefault(p.digest, p) for name, p in view.parts.items()}
            )
            row |= {"status": "ok", "area": region.area, "identical": view.key == original.key}
            row["pixel_change"] = cv2.norm(pixels, scene.pixels) / math.sqrt(pixels.size)
            if ablation.writes:
                row["target"] = word_for(ablation, image, self._seed).lower()
            elif REGIONS[ablation.region].follows_text:
                row["edge_density"] = float(scene.edges[region.mask].mean())
        unit.inputs = [Request(original, views, unit.given)]

    def _save(self, image: ImageRecord, name: str, pixels: Pixels) -> None:
        if self._save_to:
            save_variant(self._save_to, image.image_id, name, pixels)


class Score:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        # Loads its models while the captioner loads too.
        scorer.score(
            ["a cat"], ["a dog"], [[]], [n for n in scorer.signatures if n in METRIC_TYPES]
        )

    def __call__(self, units: Sequence[WorkUnit]) -> None:
        pairs = [(row, u.files[0]) for u in units for row in u.rows if row["status"] == "ok"]
        scores = self._scorer.score(
            [row["original"] for row, _ in pairs],
            [row["ablated"] for row, _ in pairs],
            [image.references for _, image in pairs],
        )
        for metric, values in scores.items():
            for (row, _), value in zip(pairs, values, strict=True):
                row[metric] = value
