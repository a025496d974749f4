"""The files under `--images`, joined to their annotations, selected and put in seeded order."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from raycap.datasets.image_table import ImageTable
from raycap.datasets.images import BadImage, Size, size_as_taken
from raycap.datasets.matching import match, number_in
from raycap.datasets.region_files import scaled
from raycap.errors import InputError, StorageError, suggest
from raycap.schema import MANIFEST, ImageRecord, TextBox
from raycap.seeding import digest
from raycap.spec import DatasetSpec, JobSpec


@dataclass
class Manifest:
    images: ImageTable = field(default_factory=lambda: ImageTable.of([]))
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
    with without_garbage_collection():
        manifest = (joiner := _Joiner(spec)).manifest
    chosen, holds, lacks = (
        set(map(manifest.category, names)) for names in (spec.categories, spec.holds, spec.lacks)
    )
    places = np.arange(len(joiner.files))
    if chosen or holds or lacks:
        places = joiner.places_of(
            image.file_name
            for image in joiner.annotated.values()
            if image.categories is not None
            and (not chosen or chosen.intersection(image.categories))
            and holds.issubset(image.categories)
            and lacks.isdisjoint(image.categories)
        )
        if not len(places):
            asked = [("one of", chosen), ("all of", holds), ("none of", lacks)]
            wanted = " and ".join(f"{how} {', '.join(sorted(s))}" for how, s in asked if s)
            raise InputError(f"{spec.instances}: no image under --images holds {wanted}")
    # Any prefix of this order is a fair sample, so a larger limit contains a smaller one.
    draws = (int(digest(spec.seed, "sample", i), 16) for i in joiner.files.values("image_id"))
    order = np.fromiter(draws, np.uint64)[places].argsort(kind="stable")
    manifest.images = joiner.images_at(places[order[: spec.limit or None]])
    return manifest


def sample_images(spec: JobSpec, captions: str | None = None) -> Manifest:
    """The images of a job that takes no regions."""
    chosen = {name: getattr(spec, name) for name in ("images", "out", "limit", "seed")}
    return build_manifest(DatasetSpec(**chosen, captions=captions))


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work that makes millions of objects and no cycles, where looking doubles its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Joiner:
    """Only the images that an annotation file names become objects."""

    def __init__(self, spec: DatasetSpec) -> None:
        self.manifest = Manifest()
        self.files = list_images(spec.images, self.manifest.problems)
        self.annotated: dict[str, ImageRecord] = {}
        self._annotated_ids: dict[str, str] = {}
        self._spec, self._in_shares = spec, defaultdict[str, dict[str, int]](dict)
        hint = f"{spec.images.rpartition('/')[2]} {self.files[0].file_name}"
        has_text = {}

        if spec.instances:
            instances = read_annotations("instances", spec.instances, hint)
            self.manifest.categories = instances.categories
            for record, found in self._join("instances", instances):
                if found.share_digits and found.items:
                    self._in_shares[record.file_name]["instances"] = found.share_digits
                record.instances, record.categories = found.items, sorted(set(found.labels))
            self.manifest.object_shape = coco.shape_of(
                found for record in self.annotated.values() for found in record.instances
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
        for record in self.annotated.values():
            assign_group(record, has_text.get(record.file_name))
        if spec.groups:
            for record, found in self._join("groups", read_annotations("groups", spec.groups)):
                record.columns = dict(found.items[0])
                record.group = record.columns.pop("group", record.group)
                record.prompt = record.columns.pop("prompt", "")

    def places_of(self, names: Iterable[str]) -> np.ndarray:
        """In the listing, and in its order."""
        named = pa.array(list(names), pa.string())
        return np.flatnonzero(pc.is_in(self.files.table["file_name"], named))

    def images_at(self, places: np.ndarray) -> ImageTable:
        chosen = self.files.take(places)
        self._turn_shares_into_pixels(chosen)
        found = pc.index_in(chosen.table["file_name"], pa.array(self.annotated, pa.string()))
        numbers, every = found.drop_null().to_pylist(), list(self.annotated.values())
        # The images that no file annotates share one blank record.
        records = [ImageRecord("", "", exif=self._spec.exif or ""), *(every[n] for n in numbers)]
        is_annotated = np.array(found.is_valid())
        names = [name for name in MANIFEST.names if name not in chosen.table.column_names]
        table, said = chosen.table, ImageTable.of(records, names).table.select(names)
        for name in names:
            table = table.append_column(name, said[name].take(is_annotated.cumsum() * is_annotated))
        return ImageTable(table)

    def _turn_shares_into_pixels(self, chosen: ImageTable) -> None:
        """Of the chosen images only, since each is read for its size."""
        names = filter(self._in_shares.__contains__, chosen.values("file_name"))
        waiting = [self.annotated[name] for name in names]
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
        matched = match(file, list(self.files.values("file_name")), ids)
        for record in self.files.take(self.places_of(matched.keys() - self.annotated.keys())):
            record.exif = self._spec.exif or ""
            self.annotated[record.file_name] = record
        file.problems["annotated images with no file"] = len(file.images) - len(matched)
        self.manifest.problems.update({f"{flag}: {p}": n for p, n in file.problems.items() if n})
        if file.labelled_by:
            self.manifest.labels[flag] = file.labelled_by
        for name, found in matched.items():
            if found.image_id and not file.labelled_by:  # a model's ids are made up
                self._annotated_ids.setdefault(name, found.image_id)
            self.annotated[name].upright |= found.upright
            if found.size and found.size not in self.annotated[name].sizes:
                self.annotated[name].sizes.append(found.size)
        return [(self.annotated[name], found) for name, found in matched.items()]

    def _inside(self, boxes: Sequence[TextBox], sizes: Sequence[Size]) -> list[TextBox]:
        inside = [box for box in boxes if box.touches(*sizes)]
        if lost := len(boxes) - len(inside):
            self.manifest.problems["text: boxes outside their image"] += lost
        return inside

    def _name_images(self) -> None:
        """An image's id is its annotated one, else the number in its name, else its name."""
        names, given = self.files.table["file_name"], self._annotated_ids
        stated = (given.get(name) or number_in(name) for name in self.files.values("file_name"))
        ids = pa.array(stated, pa.string(), size=len(names))
        codes = ids.dictionary_encode().indices.to_numpy()
        is_given = np.zeros(len(ids), bool)
        is_given[self.places_of(given)] = True
        # An annotated id yields only to another annotated one.
        uses = np.bincount(codes, is_given)[codes], np.bincount(codes)[codes]
        is_own = (np.where(is_given, *uses) == 1) & np.array(pc.not_equal(ids, ""))
        ids = pc.if_else(is_own, ids, names)
        self.files = ImageTable(self.files.table.append_column("image_id", ids))
