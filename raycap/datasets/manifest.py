"""The files under `--images`, joined to their annotations, selected and put in seeded order."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from raycap.datasets import coco
from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.coco import category_name
from raycap.datasets.formats import read_annotations
from raycap.datasets.groups import assign_group
from raycap.datasets.image_files import (
    FILES_AT_ONCE,
    ImageReader,
    Unread,
    list_images,
    stored_order,
)
from raycap.datasets.images import BadImage, Size, size_as_taken
from raycap.datasets.matching import match, number_in
from raycap.datasets.region_files import scaled
from raycap.errors import InputError, StorageError, suggest
from raycap.schema import ImageRecord, TextBox
from raycap.seeding import digest
from raycap.spec import DatasetSpec, JobSpec


@dataclass
class Manifest:
    images: list[ImageRecord]
    categories: list[str] = field(default_factory=list)
    problems: Counter[str] = field(default_factory=Counter)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each annotation file that a model made, its `model` and the `shape` of its regions."""
    splits: dict[str, str] = field(default_factory=dict)
    """By file name, where the caption file has them."""
    object_shape: str = "masks"
    """Or `boxes`, or `mixed`."""

    def category(self, name: str) -> str:
        """The standard spelling of a category that the user named."""
        if not self.categories:
            raise InputError(f"category {name!r} needs --instances")
        if (category := category_name(name)) not in self.categories:
            raise InputError(f"unknown category {name!r}; {suggest(category, self.categories)}")
        return category


def build_manifest(spec: DatasetSpec) -> Manifest:
    with _without_garbage_collection():
        manifest = (joiner := _Joiner(spec)).manifest
    chosen, holds, lacks = (
        set(map(manifest.category, names)) for names in (spec.categories, spec.holds, spec.lacks)
    )
    if chosen or holds or lacks:
        manifest.images = [
            image
            for image in manifest.images
            if image.categories is not None
            and (not chosen or chosen.intersection(image.categories))
            and holds.issubset(image.categories)
            and lacks.isdisjoint(image.categories)
        ]
        if not manifest.images:
            asked = [("one of", chosen), ("all of", holds), ("none of", lacks)]
            wanted = " and ".join(f"{how} {', '.join(sorted(s))}" for how, s in asked if s)
            raise InputError(f"{spec.instances}: no image under --images holds {wanted}")
    # Any prefix of this order is a fair sample, so a larger limit contains a smaller one.
    manifest.images.sort(key=lambda image: digest(spec.seed, "sample", image.image_id))
    del manifest.images[spec.limit or len(manifest.images) :]
    joiner.turn_shares_into_pixels()
    return manifest


def sample_images(spec: JobSpec, captions: str | None = None) -> Manifest:
    """The images of a job that takes no regions."""
    chosen = {name: getattr(spec, name) for name in ("images", "out", "limit", "seed")}
    return build_manifest(DatasetSpec(**chosen, captions=captions))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles; looking for cycles doubles its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Joiner:
    def __init__(self, spec: DatasetSpec) -> None:
        self.manifest = Manifest([])
        self._records = list_images(spec.images, self.manifest.problems)
        self._annotated_ids: dict[str, str] = {}
        self._spec, self._in_shares = spec, defaultdict[str, dict[str, int]](dict)
        hint = f"{spec.images.rpartition('/')[2]} {next(iter(self._records))}"
        has_text = {}

        if spec.instances:
            instances = read_annotations("instances", spec.instances, hint)
            self.manifest.categories = instances.categories
            for record, found in self._join("instances", instances):
                if found.share_digits and found.items:
                    self._in_shares[record.file_name]["instances"] = found.share_digits
                record.instances, record.categories = found.items, sorted(set(found.labels))
            self.manifest.object_shape = coco.shape_of(
                found for record in self._records.values() for found in record.instances
            )
        if spec.captions:
            for record, found in self._join(
                "captions", read_annotations("captions", spec.captions, hint)
            ):
                record.references = found.items
                if found.labels:
                    self.manifest.splits[record.file_name] = found.labels[0]
        if spec.text:
            for record, found in self._join("text", read_annotations("text", spec.text, hint)):
                if found.share_digits and found.items:
                    self._in_shares[record.file_name]["boxes"] = found.share_digits
                sizes = [(1, 1)] if found.share_digits else record.sizes[:1]
                record.boxes = self._inside(found.items, sizes)
                record.has_faulty_text = found.has_faulty_text
                has_text[record.file_name] = bool(found.labels)
        self._name_images()
        for record in self._records.values():
            assign_group(record, has_text.get(record.file_name))
            record.exif = spec.exif or ""
        if spec.groups:
            for record, found in self._join("groups", read_annotations("groups", spec.groups)):
                record.columns = dict(found.items[0])
                record.group = record.columns.pop("group", record.group)
                record.prompt = record.columns.pop("prompt", "")
        self.manifest.images = list(self._records.values())

    def turn_shares_into_pixels(self) -> None:
        """Of the chosen images only, since each is read for its size."""
        waiting = [image for image in self.manifest.images if image.file_name in self._in_shares]
        waiting.sort(key=stored_order)
        reader = ImageReader(self._spec.images)
        for start in range(0, len(waiting), FILES_AT_ONCE):
            some = waiting[start : start + FILES_AT_ONCE]
            for image, data in zip(some, reader(some), strict=True):
                if isinstance(data, Unread) and data.retry and image.file_size:
                    raise StorageError(f"{self._spec.images}: {image.file_name} is {data.reason}")
                size = next(iter(image.sizes), (1, 1))  # an image that is no use gets error rows
                if isinstance(data, bytes) and not image.sizes:
                    with suppress(BadImage):
                        size = size_as_taken(data, image.exif)
                for kind, digits in self._in_shares[image.file_name].items():
                    setattr(image, kind, [scaled(r, size, digits) for r in getattr(image, kind)])

    def _join(self, flag: str, file: AnnotationFile) -> list[tuple[ImageRecord, AnnotatedImage]]:
        ids = {image_id: name for name, image_id in reversed(self._annotated_ids.items())}
        matched = match(file, list(self._records), ids)
        file.problems["annotated images with no file"] = len(file.images) - len(matched)
        self.manifest.problems.update({f"{flag}: {p}": n for p, n in file.problems.items() if n})
        if file.labelled_by:
            self.manifest.labels[flag] = file.labelled_by
        for name, found in matched.items():
            if found.image_id and not file.labelled_by:  # a model's ids are made up
                self._annotated_ids.setdefault(name, found.image_id)
            self._records[name].upright |= found.upright
            if found.size and found.size not in self._records[name].sizes:
                self._records[name].sizes.append(found.size)
        return [(self._records[name], found) for name, found in matched.items()]

    def _inside(self, boxes: Sequence[TextBox], sizes: Sequence[Size]) -> list[TextBox]:
        inside = [box for box in boxes if box.touches(*sizes)]
        if lost := len(boxes) - len(inside):
            self.manifest.problems["text: boxes outside their image"] += lost
        return inside

    def _name_images(self) -> None:
        """An image's id is its annotated one, else the number in its name, else its name."""
        ids = {name: self._annotated_ids.get(name) or number_in(name) for name in self._records}
        annotated, everywhere = Counter(self._annotated_ids.values()), Counter(ids.values())
        for name, image_id in ids.items():
            uses = annotated if name in self._annotated_ids else everywhere
            self._records[name].image_id = image_id if image_id and uses[image_id] == 1 else name
