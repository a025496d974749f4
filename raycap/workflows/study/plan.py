"""Which rows a run consists of, each under the key of all that decides its captions."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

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
from raycap.datasets.image_table import ImageTable
from raycap.datasets.manifest import Manifest
from raycap.errors import InputError
from raycap.memory import without_garbage_collection
from raycap.runs.key_set import KeySet, as_bytes
from raycap.runs.keys import file_key
from raycap.schema import NO_ABLATION, ImageRecord, Row
from raycap.seeding import digest
from raycap.workflows.study.options import RunSpec

NOISE_SHARE, MIN_NOISE_IMAGES = 0.05, 50
DEFAULT_WRITTEN_IMAGES = 200
LABELLERS = {"text": "ocr", "instances": "detector"}
FROM_BOX = (None, False, True)
IMAGES_AT_ONCE = 1 << 16
IMAGE_KEY_LENGTH = 16
"""A row's key begins with the key of its image's original caption."""


@dataclass(slots=True)
class PlannedImage:
    image: ImageRecord
    variants: dict[str, Ablation | None]
    """By row key. None where no ablation applies, and the original alone is captioned."""


def row_name(ablation: Ablation | None) -> str:
    return ablation.name if ablation else NO_ABLATION


def labels_of_row(image: ImageRecord, ablation: Ablation | None) -> Row:
    """The columns that can change without a new caption."""
    from_box = ablation and REGIONS[ablation.region].uses_a_box(ablation, image)
    return {"image_id": image.image_id, "group": image.group, "from_box": from_box}


@dataclass(frozen=True)
class PlannedRows:
    """Rows as arrays, those of each image together. A million are no million objects."""

    images: ImageTable
    ablations: Sequence[Ablation | None]
    keys: np.ndarray
    ablation_of: np.ndarray
    """By row, its place in `ablations`."""
    starts: np.ndarray
    """Each image's first row, and then the end."""

    def variants(self, rank: int) -> dict[str, Ablation | None]:
        rows = slice(*self.starts[rank : rank + 2])
        both = zip(self.keys[rows].tolist(), self.ablation_of[rows].tolist(), strict=True)
        return {key.decode(): self.ablations[ablation] for key, ablation in both}

    def __iter__(self) -> Iterator[PlannedImage]:
        return (PlannedImage(image, self.variants(n)) for n, image in enumerate(self.images))


class Plan:
    """An image's rank is its place in the seeded order."""

    @without_garbage_collection()
    def __init__(self, spec: RunSpec, manifest: Manifest, fingerprint: str) -> None:
        self.manifest, self.images = manifest, manifest.images
        self.ablations = resolve_ablations(spec, manifest)
        choices = [*self.ablations, None]
        number = {ablation: place for place, ablation in enumerate(choices)}
        keys, ablation_of, from_box, starts = bytearray(), array("i"), array("b"), array("q", [0])
        for image, variants in _variants(spec, self.images, self.ablations, fingerprint):
            for key, ablation in variants.items():
                keys += key.encode()
                ablation_of.append(number[ablation])
                from_box.append(FROM_BOX.index(labels_of_row(image, ablation)["from_box"]))
            starts.append(len(ablation_of))
        self.keys = KeySet(np.frombuffer(keys, f"S{2 * IMAGE_KEY_LENGTH}"))
        self.rows = PlannedRows(
            self.images, choices, self.keys.keys, np.asarray(ablation_of), np.asarray(starts)
        )
        self._from_box = np.asarray(from_box)

    def rank_of(self, places: np.ndarray) -> np.ndarray:
        """Of the images of the rows at these places, and -1 for -1."""
        return self.rows.starts.searchsorted(places, "right") - 1

    def ranks_of(self, keys: pa.ChunkedArray) -> np.ndarray:
        """Of the images whose original caption these rows have, and -1 for another image."""
        places = self.keys.places(wanted := as_bytes(keys))
        if (strangers := places < 0).any():
            prefixes = wanted[strangers].astype(f"S{IMAGE_KEY_LENGTH}")
            places[strangers] = self.keys.places(prefixes, as_prefixes=True)
        return self.rank_of(places)

    def places_of(self, ranks: np.ndarray) -> np.ndarray:
        """Of all rows of these images."""
        firsts, counts = self._spans(ranks)
        return np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())

    def has_any(self, ranks: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Whether each of these images has a marked row."""
        found = []
        for some in np.array_split(ranks, 1 + len(ranks) // IMAGES_AT_ONCE):
            owners = np.repeat(np.arange(len(some)), self._spans(some)[1])
            found.append(np.bincount(owners, marked[self.places_of(some)], len(some)) > 0)
        return np.concatenate(found)

    def _spans(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = self.rows.starts[ranks]
        return firsts, self.rows.starts[ranks + 1] - firsts

    def part(self, ranks: np.ndarray, marked: np.ndarray | None = None) -> PlannedRows:
        """These images, with their marked rows or else with all."""
        places, ends = self.places_of(ranks), np.r_[0, self._spans(ranks)[1].cumsum()]
        if marked is not None:
            places, ends = places[marked[places]], np.r_[0, marked[places].cumsum()][ends]
        keys, ablation_of = self.rows.keys[places], self.rows.ablation_of[places]
        return PlannedRows(self.images.take(ranks), self.rows.ablations, keys, ablation_of, ends)

    def labels(self, places: np.ndarray) -> pa.Table:
        """`labels_of_row` of the rows at these places, with their `ablation` and image's `rank`."""
        ranks, names = self.rank_of(places), list(map(row_name, self.rows.ablations))
        of_images = self.images.table.select(["image_id", "group"]).take(ranks)
        return (
            of_images.append_column("from_box", pa.array(FROM_BOX).take(self._from_box[places]))
            .append_column("ablation", pa.array(names).take(self.rows.ablation_of[places]))
            .append_column("rank", pa.array(ranks))
        )

    def overview(self) -> dict[str, Any]:
        *rows, without = np.bincount(self.rows.ablation_of, None, len(self.rows.ablations)).tolist()
        groups = self.images.table["group"].value_counts().to_pylist()
        return {
            "images": len(self.images),
            "groups": dict(sorted((group["values"], group["counts"]) for group in groups)),
            "variants": dict(zip(map(row_name, self.ablations), rows, strict=True)),
            "images_without_ablation": without,
            "problems": dict(sorted(self.manifest.problems.items())),
        }


def _variants(
    spec: RunSpec, images: ImageTable, asked: Sequence[Ablation], fingerprint: str
) -> Iterator[tuple[ImageRecord, dict[str, Ablation | None]]]:
    # The images are in seeded order, so the first ones are a sample that nests as runs grow.
    first = {NOISE: max(MIN_NOISE_IMAGES, math.ceil(NOISE_SHARE * len(images)))}
    if spec.ablations is None:
        first |= {a: DEFAULT_WRITTEN_IMAGES for a in asked if a.writes}
    by_category = defaultdict(list)
    for ablation in asked:
        by_category[ablation.category].append((ablation, first.get(ablation, math.inf)))
    alone = digest(NO_ABLATION)
    for rank, image in enumerate(images):
        ablations = [
            ablation
            for category in ("", *(image.categories or ()))
            for ablation, count in by_category[category]
            if rank < count and REGIONS[ablation.region].applies(ablation, image)
        ]
        asking = digest(fingerprint, image.prompt) if image.prompt else fingerprint
        image_key = file_key(asking, image)
        keys = variant_keys(ablations, image, spec.seed, spec.words_prompt)
        variants: dict[str, Ablation | None] = {
            image_key + key: ablation for key, ablation in zip(keys, ablations, strict=True)
        }
        yield image, variants or {image_key + alone: None}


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
