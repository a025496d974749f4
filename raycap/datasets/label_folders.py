"""A folder or archive with one file for each image: YOLO's `.txt`, VOC's `.xml`, or PNG masks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from raycap import storage
from raycap.datasets.annotations import AnnotatedImage, AnnotationFile
from raycap.datasets.files import decode
from raycap.datasets.image_files import list_files, read_files, read_image
from raycap.datasets.images import BadImage, opened
from raycap.datasets.region_files import UNNAMED, Regions
from raycap.errors import InputError, first_line
from raycap.schema import ImageRecord
from raycap.storage.archives import is_archive

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_NOT_LABELS = re.compile(
    r"(classes|labels|labelmap|train(val)?|val(id)?|test|readme.*|licen[cs]e)\.txt|.*imagesets/.*"
)
# They hold labels of the images that lie beside them, so say nothing of which image is meant.
_LABEL_FOLDER = re.compile(r"labels?|annotations?|masks?|segmentation\w*|obj_\w+_data")
MIN_DIGITS = 4
VOID = 255


def _is_label(suffix: str, name: str) -> bool:
    name = name.lower()
    is_other = _NOT_LABELS.fullmatch(name) or _NOT_LABELS.fullmatch(name.rpartition("/")[2])
    return name.endswith(suffix) and not is_other


def _files(location: str, suffix: str) -> list[ImageRecord]:
    return [f for f in list_files(location, lambda _: True) if _is_label(suffix, f.file_name)]


def holds(suffix: str, location: str) -> bool:
    """An archive with a JSON file in it is COCO's."""
    if is_archive(location):
        return bool(_files(location, suffix)) and not _files(location, ".json")
    return any(_is_label(suffix, entry.name) for entry in storage.files_under(location))


def _each(regions: Regions, suffix: str) -> Iterator[tuple[AnnotatedImage, bytes, str]]:
    """Each file's image, bytes and location."""
    files = _files(location := regions.file.location, suffix)
    folders = {file.file_name: file.file_name.lower().split("/")[:-1] for file in files}
    files = [f for f in files if any(map(_LABEL_FOLDER.fullmatch, folders[f.file_name]))] or files
    ending = re.compile(r"[_.-]masks?$", re.IGNORECASE)
    are_marked = all(ending.search(file.file_name[: -len(suffix)]) for file in files)
    for file, data in zip(files, read_files(location, files), strict=True):
        *above, stem = file.file_name[: -len(suffix)].split("/")
        above = [folder for folder in above if not _LABEL_FOLDER.fullmatch(folder.lower())]
        name = "/".join([*above, ending.sub("", stem) if are_marked else stem])
        if name in regions.file.images:
            raise InputError(
                f"{location}: two of its files are for {name}; give one folder of them"
            )
        yield regions.file.image("", name), data, storage.join(location, file.file_name)


def _described(location: str) -> tuple[Mapping[int, str], dict[str, Any]]:
    """The names by number and the rest of data.yaml, from in the folder or just above it."""
    inside = [f for f in list_files(location, lambda _: True) if _base(f.file_name) in NAME_FILES]
    inside.sort(key=lambda f: (f.file_name.count("/"), NAME_FILES.index(_base(f.file_name))))
    found = [(storage.join(location, f.file_name), read_image(location, f)) for f in inside[:1]]
    for folder in () if found else (location.rsplit("/", up)[0] for up in (1, 2)):
        for where in (storage.join(folder, name) for name in NAME_FILES):
            with suppress(InputError):
                found.append((where, storage.read(where)))
    if not found:
        return {}, {}
    where, text = found[0][0], decode(found[0][1], found[0][0])
    if not where.lower().endswith((".yaml", ".yml")):
        return dict(enumerate(filter(None, map(str.strip, text.splitlines())))), {}
    try:
        stated = yaml.load(text, yaml.BaseLoader)  # so that a class named `no` stays a name
        names = stated["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(list.copy(names))
        return {int(number): str.strip(name) for number, name in numbered}, stated
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(f"{where}: it needs `names`, a list of the classes") from None


def _base(name: str) -> str:
    return PurePosixPath(name).name.lower()


def _name_of(number: int, names: Mapping[int, str], where: str) -> str:
    if names and number not in names:
        raise InputError(f"{where}: class {number} is not among the {len(names)} that are named")
    return names.get(number, f"class {number}")


def read_yolo(option: str, location: str, hint: str = "") -> AnnotationFile:
    regions, (names, stated) = Regions(option, location), _described(location)
    for image, data, where in _each(regions, ".txt"):
        text = decode(data, where)
        image.share_digits = max([MIN_DIGITS, *map(len, re.findall(r"(?<=\.)\d{1,9}", text))])
        for line in filter(str.strip, text.splitlines()):
            try:
                number, *shares = map(float, re.split(r"[\s,]+", line.strip()))
                name = _name_of(int(number), names, where)
            except (ValueError, OverflowError):
                raise InputError(f"{where}: {line!r:.60} is not a class and its numbers") from None
            # After a box may come a confidence or keypoints, and after a polygon a confidence.
            is_box = len(shares) < 6 or "kpt_shape" in stated
            values = np.array(shares[:4] if is_box else shares[: len(shares) // 2 * 2])
            if len(values) < 4 or number % 1 or not (abs(values - 0.5) <= 1).all():
                raise InputError(
                    f"{where}: {line!r:.60} is not in shares of the image, as YOLO's are"
                )
            if is_box:
                regions.add_box(image, name, [*(values[:2] - values[2:] / 2), *values[2:]])
            else:
                regions.add_polygon(image, name, values.reshape(-1, 2))
    return regions.finished(list(names.values()))


def read_voc(option: str, location: str, hint: str = "") -> AnnotationFile:
    regions, boxes = Regions(option, location), []
    for image, data, where in _each(regions, ".xml"):
        try:
            root = ElementTree.fromstring(data.lstrip())
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"{where}: not valid XML ({first_line(error)})") from None
        for element in root.iter():
            element.tag = element.tag.lower()
        if root.tag != "annotation":
            raise InputError(f"{where}: not Pascal VOC, whose root is <annotation>")
        with suppress(ValueError, OverflowError):
            width, height = (
                int(float(root.findtext(f"size/{n}", ""))) for n in ("width", "height")
            )
            image.size = (width, height) if width > 0 < height else None
        for found in root.findall("object"):
            name = found.findtext("name", "").strip() or UNNAMED
            try:
                ends = (found.findtext(f"bndbox/{n}", "") for n in ("xmin", "ymin", "xmax", "ymax"))
                boxes.append((image, name, list(map(float, ends))))
            except ValueError as problem:
                regions.add_faulty(image, name, problem)
    # VOC counts pixels from 1. Some tools count from 0, which shows only where a box starts there.
    first = 0 if any(min(box[:2]) <= 0 for *_, box in boxes) else 1
    for image, name, (left, top, right, bottom) in boxes:
        left, top = left - first, top - first
        regions.add_box(image, name, [left, top, right - left, bottom - top])
    return regions.finished()


def read_masks(option: str, location: str, hint: str = "") -> AnnotationFile:
    regions, (names, _) = Regions(option, location), _described(location)
    if names and names.get(0, "").strip("_").lower() != "background":
        names = {number + 1: name for number, name in names.items()}  # 0 is never an object
    for image, data, where in _each(regions, ".png"):
        classes, is_palette = _classes(data, where)
        image.size, used = classes.shape[::-1], np.flatnonzero(np.bincount(classes.ravel()))
        values = used[used > 0].tolist()
        if not names and not is_palette and len(values) > 1 and VOID in values:
            raise InputError(
                f"{where}: it has shades of grey; make it black and white, or add classes.txt"
            )
        for value in values:
            if value == VOID and len(names) == 1:
                regions.add_mask(image, next(iter(names.values())), classes == value)
            elif value == VOID and not (names or is_palette):
                regions.add_mask(image, UNNAMED, classes == value)
            elif value != VOID or VOID in names:
                regions.add_mask(image, _name_of(value, names, where), classes == value)
            elif len(values) == 1 and not is_palette:
                raise InputError(
                    f"{where}: it is black and white, so which class it shows is unclear"
                )
    return regions.finished([name for number, name in names.items() if number])


def _classes(data: bytes, where: str) -> tuple[np.ndarray, bool]:
    """Each pixel's number, and whether the file has a palette."""
    try:
        with opened(data) as image:
            if image.mode in ("1", "LA", "RGB", "RGBA"):
                colours = np.asarray(image.convert("RGBA"))
                if (colours[..., :3] != colours[..., :1]).any():
                    raise BadImage(
                        "it is in colour; a mask is black and white, or has class numbers"
                    )
                return np.where(colours[..., 3] > 0, colours[..., 0], 0), False
            if image.mode == "P" and _is_black_and_white(image):
                return np.asarray(image.convert("L")), False
            return np.asarray(image), image.mode == "P"
    except BadImage as error:
        raise InputError(f"{where}: {error}") from None


def _is_black_and_white(image: Any) -> bool:
    colours = {colour for _, colour in image.convert("RGB").getcolors(256)}
    return colours <= {(0, 0, 0), (255, 255, 255)}
