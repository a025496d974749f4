"""The files under `--images`, joined to their annotations, selected and put in seeded order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycap.datasets import coco
from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.coco import category_name
from raycap.datasets.formats import read_annotations
from raycap.datasets.groups import assign_group
from raycap.datasets.image_files import FILES_AT_ONCE, ImageReader, Unread, list_images
from raycap.datasets.image_table import ImageTable
from raycap.datasets.images import BadImage, Size, size_as_taken
from raycap.datasets.matching import match, number_in
from raycap.datasets.region_files import scaled
from raycap.errors import InputError, StorageError, suggest
from raycap.memory import release_unused, without_garbage_collection
from raycap.schema import MANIFEST, ImageRecord, TextBox
from raycap.seeding import digest
from raycap.spec import DatasetSpec, JobSpec

FLAGS = ("instances", "captions", "text", "groups")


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
            name
            for name, found in joiner.found["instances"].items()
            if (not chosen or chosen.intersection(found.labels))
            and holds.issubset(found.labels)
            and lacks.isdisjoint(found.labels)
        )
        if not len(places):
            asked = [("one of", chosen), ("all of", holds), ("none of", lacks)]
            wanted = " and ".join(f"{how} {', '.join(sorted(s))}" for how, s in asked if s)
            raise InputError(f"{spec.instances}: no image under --images holds {wanted}")
    # Any prefix of this order is a fair sample, so a larger limit contains a smaller one.
    draws = (int(digest(spec.seed, "sample", i), 16) for i in joiner.files.values("image_id"))
    order = np.fromiter(draws, np.uint64)[places].argsort(kind="stable")
    with without_garbage_collection():
        manifest.images = joiner.images_at(places[order[: spec.limit or None]])
    return manifest


def sample_images(spec: JobSpec, captions: str | None = None) -> Manifest:
    """The images of a job that takes no regions."""
    chosen = {name: getattr(spec, name) for name in ("images", "out", "limit", "seed")}
    return build_manifest(DatasetSpec(**chosen, captions=captions))


def _is_named(images: ImageTable, names: Iterable[str]) -> np.ndarray:
    return np.array(pc.is_in(images.table["file_name"], pa.array(names, pa.string())))


class _Joiner:
    """An image's annotations become part of its record only on their way into the table."""

    def __init__(self, spec: DatasetSpec) -> None:
        self.manifest = Manifest()
        self.files = list_images(spec.images, self.manifest.problems)
        release_unused()
        self.found: dict[str, dict[str, AnnotatedImage]] = {flag: {} for flag in FLAGS}
        """By the option that names an annotation file, and by the name of an image's file."""
        self._annotated_ids: dict[str, str] = {}
        self._images, self._exif = spec.images, spec.exif or ""
        hint = f"{spec.images.rpartition('/')[2]} {self.files[0].file_name}"

        if spec.instances:
            self._join("instances", file := read_annotations("instances", spec.instances, hint))
            self.manifest.categories = file.categories
            self.manifest.object_shape = coco.shape_of(
                instance for found in self.found["instances"].values() for instance in found.items
            )
        if spec.captions:
            self._join("captions", read_annotations("captions", spec.captions, hint))
            self.manifest.splits = {
                name: found.labels[0]
                for name, found in self.found["captions"].items()
                if found.labels
            }
        if spec.text:
            self._join("text", read_annotations("text", spec.text, hint))
            for name, found in self.found["text"].items():
                sizes = [(1, 1)] if found.share_digits else self._sizes(name)[:1]
                found.items = self._inside(found.items, sizes)
        self._name_images()
        if spec.groups:
            self._join("groups", read_annotations("groups", spec.groups))

    def places_of(self, names: Iterable[str]) -> np.ndarray:
        """In the listing, and in its order."""
        return np.flatnonzero(_is_named(self.files, names))

    def images_at(self, places: np.ndarray) -> ImageTable:
        """The joiner's last use, since its listing is given up for the memory."""
        release_unused()
        self.files = chosen = self.files.take(places)
        release_unused()
        self._turn_shares_into_pixels(chosen)
        is_annotated = _is_named(chosen, chain.from_iterable(self.found.values()))
        annotated = map(self._annotate, chosen.take(np.flatnonzero(is_annotated)))
        # The images that no file annotates share one blank record.
        records = chain([ImageRecord("", "", exif=self._exif)], annotated)
        names = [name for name in MANIFEST.names if name not in chosen.table.column_names]
        table, said = chosen.table, ImageTable.of(records, names).table.select(names)
        for name in names:
            table = table.append_column(name, said[name].take(is_annotated.cumsum() * is_annotated))
        return ImageTable(table)

    def _said_of(self, name: str) -> list[AnnotatedImage]:
        return [by_name[name] for by_name in self.found.values() if name in by_name]

    def _sizes(self, name: str) -> list[Size]:
        return list(dict.fromkeys(found.size for found in self._said_of(name) if found.size))

    def _annotate(self, image: ImageRecord) -> ImageRecord:
        name = image.file_name
        image.exif, image.sizes = self._exif, self._sizes(name)
        image.upright = any(found.upright for found in self._said_of(name))
        if found := self.found["instances"].get(name):
            image.instances, image.categories = found.items, sorted(set(found.labels))
        if found := self.found["captions"].get(name):
            image.references = found.items
        if text := self.found["text"].get(name):
            image.boxes, image.has_faulty_text = text.items, text.has_faulty_text
        assign_group(image, bool(text.labels) if text else None)
        if found := self.found["groups"].get(name):
            image.columns = dict(found.items[0])
            image.group = image.columns.pop("group", image.group)
            image.prompt = image.columns.pop("prompt", "")
        return image

    def _turn_shares_into_pixels(self, chosen: ImageTable) -> None:
        """Of the chosen images only, since each is read for its size."""
        names = (
            name
            for by_name in self.found.values()
            for name, found in by_name.items()
            if found.share_digits and found.items
        )
        waiting = chosen.take(np.flatnonzero(_is_named(chosen, names)))
        reader = ImageReader(self._images)
        for some in map(list, batched(waiting.take(waiting.stored_order()), FILES_AT_ONCE)):
            for image, data in zip(some, reader(some), strict=True):
                size = self._size_of(image, data)
                for found in self._said_of(image.file_name):
                    if found.share_digits:
                        found.items = [scaled(r, size, found.share_digits) for r in found.items]

    def _size_of(self, image: ImageRecord, data: bytes | Unread) -> Size:
        if isinstance(data, Unread) and data.retry and image.file_size:
            raise StorageError(f"{self._images}: {image.file_name} is {data.reason}")
        if sizes := self._sizes(image.file_name):
            return sizes[0]
        if isinstance(data, bytes):
            with suppress(BadImage):
                return size_as_taken(data, self._exif)
        return 1, 1  # an image that is no use gets error rows

    def _join(self, flag: str, file: AnnotationFile) -> None:
        ids = {image_id: name for name, image_id in reversed(self._annotated_ids.items())}
        self.found[flag] = matched = match(file, list(self.files.values("file_name")), ids)
        file.problems["annotated images with no file"] = len(file.images) - len(matched)
        self.manifest.problems.update({f"{flag}: {p}": n for p, n in file.problems.items() if n})
        if file.labelled_by:
            self.manifest.labels[flag] = file.labelled_by
        for name, found in matched.items():
            if found.image_id and not file.labelled_by:  # a model's ids are made up
                self._annotated_ids.setdefault(name, found.image_id)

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
