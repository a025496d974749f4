"""Which rows a run consists of, each under the key of all that decides its captions."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from raycap import ablation as ablation_code
from raycap.ablation import names
from raycap.ablation.names import NOISE, Ablation
from raycap.ablation.scene import applies, depends_on
from raycap.datasets.manifest import Manifest
from raycap.errors import InputError
from raycap.schema import NO_ABLATION, ImageRecord
from raycap.seeding import digest
from raycap.spec import RunSpec

NOISE_SHARE, NOISE_AT_LEAST = 0.05, 50
IMAGE_KEY_LENGTH = 16
"""A row's key begins with the key of its image's original caption."""


@dataclass(slots=True)
class PlannedImage:
    image: ImageRecord
    variants: dict[str, Ablation | None]
    """By row key. None where no ablation applies, and the original alone is captioned."""

    @property
    def key(self) -> str:
        """Of its original caption."""
        return next(iter(self.variants))[:IMAGE_KEY_LENGTH]


def row_name(ablation: Ablation | None) -> str:
    return ablation.name if ablation else NO_ABLATION


class Plan:
    def __init__(self, spec: RunSpec, manifest: Manifest, fingerprint: str) -> None:
        self.manifest = manifest
        self.ablations = resolve_ablations(spec, manifest)
        by_category = defaultdict(list)
        for ablation in self.ablations:
            by_category[ablation.category].append(ablation)
        # The images are in seeded order, so the first ones are a sample that nests as runs grow.
        noisy = max(NOISE_AT_LEAST, math.ceil(NOISE_SHARE * len(manifest.images)))
        self.images = []
        for rank, image in enumerate(manifest.images):
            ablations = [
                ablation
                for category in ("", *(image.categories or ()))
                for ablation in by_category[category]
                if (rank < noisy if ablation == NOISE else applies(ablation, image))
            ]
            variants = dict(_keyed(ablations, image, fingerprint, spec))
            self.images.append(PlannedImage(image, variants))

    def overview(self) -> dict[str, Any]:
        rows = Counter(row_name(a) for planned in self.images for a in planned.variants.values())
        return {
            "images": len(self.images),
            "groups": dict(sorted(Counter(p.image.group for p in self.images).items())),
            "variants": {name: rows[name] for name in map(row_name, self.ablations)},
            "images_without_ablation": rows[NO_ABLATION],
            "problems": dict(sorted(self.manifest.problems.items())),
        }


def file_key(fingerprint: str, image: ImageRecord) -> str:
    file = image.file_name, image.file_size, image.version, image.sizes
    return digest(fingerprint, *file, "upright") if image.upright else digest(fingerprint, *file)


def oriented_key(fingerprint: str, image: ImageRecord) -> str:
    """For rows that are cheap enough to be made again whenever --exif may matter."""
    if not image.upright and (image.sizes or image.exif == "stored"):
        fingerprint = digest(fingerprint, image.exif or "upright")
    return file_key(fingerprint, image)


def _keyed(
    ablations: list[Ablation], image: ImageRecord, fingerprint: str, spec: RunSpec
) -> Iterator[tuple[str, Ablation | None]]:
    image_key = file_key(fingerprint, image)
    if not ablations:
        yield image_key + digest(NO_ABLATION), None
    regions: dict[tuple[str, str], str] = {}
    for ablation in ablations:
        if (region := (ablation.region, ablation.category)) not in regions:
            regions[region] = digest(
                depends_on(ablation, image, spec.seed),
                *[spec.words_prompt] * (ablation == names.WORDS_IN_PROMPT),
            )
        yield image_key + digest(ablation.name, regions[region], ablation_code.VERSION), ablation


def resolve_ablations(spec: RunSpec, manifest: Manifest) -> list[Ablation]:
    asked = spec.ablations
    if asked is None:
        asked = names.DEFAULT_FOR_TEXT if spec.text else ()
        asked += names.DEFAULT_FOR_MASKS if spec.instances else ()
    if not asked:
        raise InputError("nothing to hide: give --text or --instances, or --ablations all:blackout")
    ablations = []
    for ablation in map(Ablation.parse, asked):
        if ablation.region in names.NEED_TEXT and not spec.text:
            raise InputError(f"ablation {ablation.name} needs --text or --ocr")
        if ablation.region in names.NEED_OBJECTS and not spec.instances:
            raise InputError(f"ablation {ablation.name} needs --instances or --detector")
        if not ablation.category:
            ablations.append(ablation)
            continue
        categories = [ablation.category]
        if ablation.category == names.EVERY_CATEGORY:
            categories = list(spec.categories or manifest.categories)
        ablations += [replace(ablation, category=manifest.category(c)) for c in categories]
    if spec.controls:
        ablations += [replace(a, region="shifted") for a in ablations if a.region == "text"]
        ablations.append(NOISE)
    return list(dict.fromkeys(ablations))
