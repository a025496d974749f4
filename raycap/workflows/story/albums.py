"""Sequences of photos: VIST's JSON, a list of stories, or one album a folder."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from typing import Any

from PIL import ExifTags

from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.files import parse_json, read_unpacked
from raycap.datasets.image_files import read_image
from raycap.datasets.images import BadImage, opened
from raycap.datasets.matching import match
from raycap.errors import InputError, first_line
from raycap.schema import ImageRecord

MAX_PHOTOS = 10
LONGEST_GAP = timedelta(hours=48)
READERS = 16


@dataclass(frozen=True)
class Album:
    story_id: str
    photos: tuple[str, ...]
    sentences: tuple[str, ...] = ()
    """A person's story, where there is one."""
    descriptions: tuple[str, ...] = ()


def read_albums(images: str, files: Sequence[ImageRecord], stories: str | None) -> list[Album]:
    albums = _stated(stories, files) if stories else _by_folder(images, files)
    return [part for album in albums for part in _within_limit(album)]


def _within_limit(album: Album) -> Iterator[Album]:
    parts = math.ceil(len(album.photos) / MAX_PHOTOS)
    if parts <= 1:
        yield album
        return
    cuts = [len(album.photos) * n // parts for n in range(parts + 1)]
    for n, (start, end) in enumerate(pairwise(cuts), 1):
        yield Album(
            f"{album.story_id} part {n}", album.photos[start:end], album.sentences[start:end]
        )


def _stated(location: str, files: Sequence[ImageRecord]) -> list[Album]:
    document = parse_json(read_unpacked(location), location)
    try:
        albums = (
            vist_albums(document) if isinstance(document, dict) else list(map(_listed, document))
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(
            f"{location}: neither VIST's layout nor a list of stories ({cause})"
        ) from None
    if len({album.story_id for album in albums}) < len(albums):
        raise InputError(f"{location}: two stories have the same story_id")
    file = AnnotationFile(location)
    file.images = {name: AnnotatedImage("", name, None) for a in albums for name in a.photos}
    name_of = {i.file_name: name for name, i in match(file, [f.file_name for f in files]).items()}
    return [replace(a, photos=tuple(name_of.get(name, name) for name in a.photos)) for a in albums]


def _listed(story: dict[str, Any]) -> Album:
    story = {key.lower(): value for key, value in story.items()}
    if not isinstance(story["images"], list):
        raise TypeError("`images` must be a list")
    described = story.get("descriptions") or ()
    descriptions = (
        text for its in described for text in ([its] if isinstance(its, str) else its or ())
    )
    photos, sentences = map(str, story["images"]), map(str, story.get("sentences") or ())
    return Album(str(story["story_id"]), tuple(photos), tuple(sentences), tuple(descriptions))


def vist_albums(document: dict[str, Any]) -> list[Album]:
    told = defaultdict(list)
    for (entry,) in document["annotations"]:
        place = int(entry["worker_arranged_photo_order"])
        said = entry.get("original_text") or entry["text"]
        told[str(entry["story_id"])].append((place, str(entry["photo_flickr_id"]), said))
    columns = {story: list(zip(*sorted(its), strict=True)) for story, its in told.items()}
    return [Album(story, photos, sentences) for story, (_, photos, sentences) in columns.items()]


def _by_folder(images: str, files: Sequence[ImageRecord]) -> Iterator[Album]:
    """By capture time where every photo of the folder has one, else by name."""
    with ThreadPoolExecutor(READERS) as pool:
        times = list(pool.map(partial(_capture_time, images), files))
    folders: dict[str, dict[str, Any]] = defaultdict(dict)
    for file, time in zip(files, times, strict=True):
        folders[file.file_name.rpartition("/")[0]][file.file_name] = time
    for folder, time_of in sorted(folders.items()):
        names, cuts = sorted(time_of, key=_natural), []
        if all(time_of.values()):
            names.sort(key=time_of.__getitem__)
            gaps = enumerate(pairwise(time_of[name] for name in names), 1)
            cuts = [place for place, (before, after) in gaps if after - before > LONGEST_GAP]
        for n, (start, end) in enumerate(pairwise([0, *cuts, len(names)]), 1):
            story_id = (folder or ".") + (f" event {n}" if cuts else "")
            yield Album(story_id, tuple(names[start:end]))


def _natural(name: str) -> list[Any]:
    """`2.jpg` comes before `10.jpg`."""
    return [int(part) if n % 2 else part.lower() for n, part in enumerate(re.split(r"(\d+)", name))]


def _capture_time(images: str, file: ImageRecord) -> datetime | None:
    with suppress(InputError, BadImage), opened(read_image(images, file)) as image:
        taken = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        return datetime.strptime(str(taken)[:19], "%Y:%m:%d %H:%M:%S")
    return None
