"""Phrases and the boxes that they name: a table, Flickr30k Entities, RefCOCO or ReferIt."""

import io
import math
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn
from xml.etree import ElementTree

from raycap import storage
from raycap.datasets.annotations import AnnotatedImage, AnnotationFile, canonical_id
from raycap.datasets.files import decode, parse_json, read_unpacked
from raycap.datasets.matching import match
from raycap.datasets.references import ID_COLUMNS, NAME_COLUMNS
from raycap.datasets.tables import read_table, text_column
from raycap.errors import InputError, first_line
from raycap.schema import Box, ImageRecord
from raycap.words import words

QUERY_COLUMNS = ("query", "phrase", "expression", "sentence", "text")
BOX_COLUMNS = [("x", "y", "w", "h"), ("x", "y", "width", "height")]
CORNER_COLUMNS = [("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")]
MAX_QUERY_LETTERS = 500
# Flickr30k Entities' type, and the ReferIt categories that have no shape of their own.
_STUFF = """scene stuff sky cloud ground grass water ocean river lake sand snow ice road
    street highway sidewalk floor wall ceiling vegetation trees mountain hill landscape"""
STUFF = frozenset(_STUFF.split())
_PHRASE = re.compile(r"\[/EN#(\d+)/(\S+) ([^\]]*)\]")


@dataclass(frozen=True)
class Query:
    file_name: str
    text: str
    box: Box | None = None
    categories: str = ""
    image_id: str = ""
    problem: str = ""

    @property
    def kind(self) -> str | None:
        if not self.categories:
            return None
        return "stuff" if STUFF.intersection(words(self.categories)) else "object"


@dataclass
class Referring:
    queries: list[Query] = field(default_factory=list)
    boxes: dict[str, list[Box]] = field(default_factory=lambda: defaultdict(list))
    """By file name, every annotated box."""


def read_referring(
    location: str,
    images: Sequence[ImageRecord],
    split: str | None = None,
    *,
    needs_text: bool = True,
) -> Referring:
    """File names become those of `images`. A query that cannot be used says why."""
    if location.lower().endswith((".p", ".pkl", ".pickle")):
        queries, others = _refs(location, split)
    elif next(storage.files_under(storage.join(location, "Sentences")), None):
        queries, others = _entities(location, split), []
    else:
        queries, others = _table(location, split, needs_text), []
    if not queries:
        where = f" in the split {split}" if split else ""
        raise InputError(f"{location}: it holds no queries{where}")
    file = AnnotationFile(location)
    for query in queries:
        listed = AnnotatedImage(query.image_id, query.file_name, None)
        file.images.setdefault(query.file_name or query.image_id, listed)
    matched = match(file, [image.file_name for image in images])
    name_of = {listed.file_name or listed.image_id: name for name, listed in matched.items()}
    found = Referring()
    for query in queries:
        name = name_of.get(given := query.file_name or query.image_id)
        problem = query.problem or _problem(query, needs_text) or ("" if name else "no such image")
        found.queries.append(replace(query, file_name=name or given, problem=problem))
    for query in [*queries, *others]:
        name = name_of.get(query.file_name or query.image_id)
        if name and query.box and min(query.box[2:]) > 0 and query.box not in found.boxes[name]:
            found.boxes[name].append(query.box)
    return found


def _problem(query: Query, needs_text: bool) -> str:
    if query.box and min(query.box[2:]) <= 0:
        return "a box with no area"
    if not needs_text:
        return "" if query.box else "no box"
    if len(query.text) > MAX_QUERY_LETTERS:
        return f"a query of over {MAX_QUERY_LETTERS} characters"
    return "" if words(query.text) else "an empty query"


def parse_box(text: str) -> Box | None:
    """Four numbers, however they are bracketed and separated. Raises ValueError."""
    if not (parts := re.findall(r"[^\s,;\[\]()'\"]+", text)):
        return None
    x, y, width, height = map(float, parts)
    if not math.isfinite(x + y + width + height):
        raise ValueError
    return x, y, width, height


def _table(location: str, split: str | None, needs_text: bool) -> list[Query]:
    optional = ["bbox", "box", "categories", "category", "split", *QUERY_COLUMNS]
    optional += [name for names in BOX_COLUMNS + CORNER_COLUMNS for name in names]
    naming = NAME_COLUMNS + ID_COLUMNS[:1]
    required = [naming, QUERY_COLUMNS] if needs_text else [naming]
    table = read_table(location, required, optional)

    column = partial(text_column, table)
    boxes, are_corners = column("bbox", "box"), False
    for names in [] if any(boxes) else BOX_COLUMNS + CORNER_COLUMNS:
        if all(name in table for name in names):  # in a cell of its own, a comma is a decimal mark
            cells = zip(*(text_column(table, name) for name in names), strict=True)
            boxes, are_corners = (
                [" ".join(c).replace(",", ".") for c in cells],
                names in CORNER_COLUMNS,
            )
    queries = []
    columns = column(*NAME_COLUMNS), column("image_id"), column(*QUERY_COLUMNS), boxes
    for name, number, text, spelt, kinds, its_split in zip(
        *columns, column("categories", "category"), column("split"), strict=True
    ):
        query = Query(name, text, None, kinds.strip("[]"), canonical_id(number))
        try:
            if (box := parse_box(spelt)) and are_corners:
                box = box[0], box[1], box[2] - box[0], box[3] - box[1]
            query = replace(query, box=box)
        except ValueError:
            query = replace(query, problem="a box that is not four numbers")
        if not split or its_split.lower() == split.lower():
            queries.append(query)
    return queries


def _entities(folder: str, split: str | None) -> list[Query]:
    """A phrase with several boxes gets their union. One with none is not a query."""
    if split:
        listing = storage.join(folder, f"{split}.txt")
        ids = decode(storage.read(listing), listing).split()
    else:
        found = storage.files_under(storage.join(folder, "Sentences"))
        ids = sorted(e.name.removesuffix(".txt") for e in found if e.name.endswith(".txt"))
    return [query for image_id in ids for query in _entities_of(folder, image_id)]


def _entities_of(folder: str, image_id: str) -> Iterator[Query]:
    corners = defaultdict(list)
    annotations = storage.join(folder, "Annotations", f"{image_id}.xml")
    try:
        for thing in ElementTree.fromstring(storage.read(annotations)).iter("object"):
            for box in thing.iter("bndbox"):
                sides = [float(box.findtext(side, "")) - 1 for side in CORNER_COLUMNS[1]]
                for name in thing.iter("name"):
                    corners[(name.text or "").strip()].append(sides)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{annotations}: not an annotation ({first_line(error)})") from None
    sentences = storage.join(folder, "Sentences", f"{image_id}.txt")
    for chain, kinds, phrase in _PHRASE.findall(decode(storage.read(sentences), sentences)):
        if chain in corners:
            lefts, tops, rights, bottoms = zip(*corners[chain], strict=True)
            x, y = min(lefts), min(tops)
            union = x, y, max(rights) - x + 1, max(bottoms) - y + 1
            yield Query(f"{image_id}.jpg", phrase.strip(), union, kinds)


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _refs(location: str, split: str | None) -> tuple[list[Query], list[Query]]:
    """The queries, and every annotated box."""
    beside = storage.join(location.rpartition("/")[0], "instances.json")
    data, document = storage.read(location), parse_json(read_unpacked(beside), beside)
    try:
        refs: Any = _PlainData(io.BytesIO(data), encoding="utf-8", errors="replace").load()
        names = {image["id"]: image["file_name"] for image in document["images"]}
        kinds = {category["id"]: category["name"] for category in document["categories"]}
        things = {
            a["id"]: Query(
                names[a["image_id"]], "", parse_box(str(a["bbox"])), kinds.get(a["category_id"], "")
            )
            for a in document["annotations"]
        }
        queries = [
            replace(things[ref["ann_id"]], text=said["sent"].strip())
            for ref in refs
            if not split or ref["split"].lower() == split.lower()
            for said in ref["sentences"]
        ]
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {first_line(error):.200}"
        raise InputError(f"{location}: not RefCOCO's or ReferIt's layout ({cause})") from None
    return queries, list(things.values())
