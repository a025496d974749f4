"""Which rows a run consists of, each under the key of all that decides its captions."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from raycap.ablation.catalog import (
    DEFAULT_WRITING,
    DEFAULTS,
    EVERY_CATEGORY,
    control_for,
    parse_ablation,
)
from raycap.ablation.names import NOISE, Ablation
from raycap.ablation.regions import REGIONS
from raycap.ablation.scene import variant_keys
from raycap.datasets.manifest import Manifest
from raycap.errors import InputError
from raycap.runs.keys import file_key
from raycap.schema import NO_ABLATION, ImageRecord, Row
from raycap.seeding import digest
from raycap.workflows.study.options import RunSpec

NOISE_SHARE, MIN_NOISE_IMAGES = 0.05, 50
DEFAULT_WRITTEN_IMAGES = 200
LABELLERS = {"text": "ocr", "instances": "detector"}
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


def labels_of_row(image: ImageRecord, ablation: Ablation | None) -> Row:
    """The columns that can change without a new caption."""
    from_box = ablation and REGIONS[ablation.region].uses_a_box(ablation, image)
    return {"image_id": image.image_id, "group": image.group, "from_box": from_box}


class Plan:
    def __init__(self, spec: RunSpec, manifest: Manifest, fingerprint: str) -> None:
        self.manifest = manifest
        self.ablations = resolve_ablations(spec, manifest)
        by_category = defaultdict(list)
        for ablation in self.ablations:
            by_category[ablation.category].append(ablation)
        # The images are in seeded order, so the first ones are a sample that nests as runs grow.
        first = {NOISE: max(MIN_NOISE_IMAGES, math.ceil(NOISE_SHARE * len(manifest.images)))}
        if spec.ablations is None:
            first |= {a: DEFAULT_WRITTEN_IMAGES for a in self.ablations if a.writes}
        self.images = []
        for rank, image in enumerate(manifest.images):
            ablations = [
                ablation
                for category in ("", *(image.categories or ()))
                for ablation in by_category[category]
                if rank < first.get(ablation, math.inf)
                and REGIONS[ablation.region].applies(ablation, image)
            ]
            asking = digest(fingerprint, image.prompt) if image.prompt else fingerprint
            image_key = file_key(asking, image)
            keys = variant_keys(ablations, image, spec.seed, spec.words_prompt)
            variants: dict[str, Ablation | None] = {
                image_key + key: ablation for key, ablation in zip(keys, ablations, strict=True)
            } or {image_key + digest(NO_ABLATION): None}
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


def resolve_ablations(spec: RunSpec, manifest: Manifest) -> list[Ablation]:
    asked = spec.ablations
    if asked is None:
        asked = tuple(name for kind in DEFAULTS if getattr(spec, kind) for name in DEFAULTS[kind])
        asked += (DEFAULT_WRITING.name,)
    if not asked:
        raise InputError("--ablations names none; leave it out for the usual ones")
    ablations = []
    for ablation in map(parse_ablation, asked):
        if (needs := REGIONS[ablation.region].needs) and not getattr(spec, needs):
            raise InputError(f"ablation {ablation.name} needs --{needs} or --{LABELLERS[needs]}")
        if not ablation.category:
            ablations.append(ablation)
            continue
        categories = [ablation.category]
        if ablation.category == EVERY_CATEGORY:
            categories = list(spec.categories or manifest.categories)
        ablations += [replace(ablation, category=manifest.category(c)) for c in categories]
    if spec.controls:
        ablations += [control for a in ablations if (control := control_for(a))]
        ablations.append(NOISE)
    return list(dict.fromkeys(ablations))
