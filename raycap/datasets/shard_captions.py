"""Captions stored with their images: WebDataset's `.txt` and `.json`, or Parquet columns."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from raycap import storage
from raycap.datasets import parquet_images
from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.caption_cells import (
    CAPTION_COLUMNS,
    NotCaptions,
    caption_columns,
    captions_by_row,
    captions_in,
)
from raycap.datasets.files import decode, parse_json
from raycap.datasets.image_files import files_by_archive, is_image, read_files
from raycap.datasets.parquet_images import Cell
from raycap.datasets.references import gather
from raycap.errors import InputError
from raycap.schema import ImageRecord
from raycap.storage.archives import is_archive

NAMES = (*CAPTION_COLUMNS, "txt")


def holds_shards(location: str) -> bool:
    if parquet_images.is_parquet_file(location) and storage.exists(location):
        with parquet_images.opened(location) as file:
            return parquet_images.image_column(file, location) is not None
    is_tar = is_archive(location) and not location.lower().endswith(".zip")
    return is_tar or any(storage.files_under(location))


def read_shard_captions(location: str, hint: str = "") -> AnnotationFile:
    return gather(location, _rows(location))


def _rows(location: str) -> Iterator[tuple[str, str, list[str], str]]:
    has_any = False
    for files in files_by_archive(location, is_image):
        for name, captions in chain(_in_columns(files), _beside_images(location, files)):
            has_any = has_any or bool(captions)
            yield "", name, captions, ""
    if not has_any:
        raise InputError(f"{location}: no image in it has a .txt, a .json or a column of captions")


def _in_columns(files: list[ImageRecord]) -> Iterator[tuple[str, list[str]]]:
    if not (files and isinstance(files[0].member, Cell)):
        return
    with parquet_images.opened(shard := files[0].member.archive) as file:
        if not (columns := caption_columns(file.schema_arrow.names, NAMES)):
            raise InputError(f"{shard}: no column 'caption'")
        said = captions_by_row(file.read(columns).to_pandas(), shard, NAMES)
    names = (record.file_name for record in sorted(files, key=lambda record: record.member))
    yield from zip(names, said, strict=True)


def _sample(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _beside_images(location: str, files: list[ImageRecord]) -> Iterator[tuple[str, list[str]]]:
    """img2dataset writes one caption into both files, which then counts once."""
    images = {_sample(file.file_name): file.file_name for file in files if is_image(file.file_name)}
    beside = [f for f in files if f.file_name.lower().endswith((".txt", ".json"))]
    beside = [file for file in beside if _sample(file.file_name) in images]
    found: dict[str, list[str]] = defaultdict(list)
    for file, data in zip(beside, read_files(location, beside), strict=True):
        where = storage.join(location, file.file_name)
        if file.file_name.lower().endswith(".txt"):
            captions = [" ".join(decode(data, where).split())]
        else:
            captions = _in_json(parse_json(data, where), where)
        known = found[images[_sample(file.file_name)]]
        known += [text for text in captions if _plain(text) not in map(_plain, known)]
    return iter(found.items())


def _plain(caption: str) -> str:
    return " ".join(caption.split())


def _in_json(document: object, location: str) -> list[str]:
    if not isinstance(document, dict):
        return []
    try:
        return captions_in([document[key] for key in caption_columns(list(document), NAMES)])
    except NotCaptions as error:
        raise InputError(f"{location}: in place of a caption it holds {error}") from None
