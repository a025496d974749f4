"""Joins annotated images to image files, by name or by id."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from raycap.datasets.coco import AnnotatedImage, AnnotationFile, canonical_id
from raycap.errors import InputError
from raycap.storage.archives import is_archive

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_NUMBERED = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d+)")


def _path(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower().removeprefix("./")


def _base(name: str) -> str:
    return _path(name).rpartition("/")[2]


def _stem(name: str) -> str:
    base = _base(name)
    return base.rpartition(".")[0] if base.endswith(IMAGE_SUFFIXES) else base


def number_in(name: str) -> str:
    """The id in `000000000009.jpg` or `COCO_train2014_000000000009.jpg`; else ''."""
    found = _NUMBERED.fullmatch(_stem(name))
    return canonical_id(found[1]) if found else ""


def _group_by(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def match(
    annotations: AnnotationFile, files: Sequence[str], among: str = "the files of --images"
) -> dict[str, AnnotatedImage]:
    """The annotated image of each file that has one. Closer spellings are matched first."""
    matched: dict[str, AnnotatedImage] = {}
    waiting = list(annotations.images.values())

    def join(key: Callable[[str], str], name_of: Callable[[AnnotatedImage], str]) -> None:
        if not waiting or len(matched) == len(files):
            return
        free = _group_by((name for name in files if name not in matched), key)
        unmatched = []
        for image in waiting:
            wanted = key(name_of(image))
            candidates = free.get(wanted, []) if wanted else []
            candidates = [name for name in candidates if _folders_agree(name, image.file_name)]
            if len(candidates) > 1:
                both = " and ".join(sorted(candidates)[:2])
                raise InputError(f"{annotations.location}: image {_label(image)} fits {both}")
            if not candidates:
                unmatched.append(image)
            elif (other := matched.setdefault(candidates[0], image)) is not image:
                both = f"{_label(other)} and {_label(image)}"
                raise InputError(f"{annotations.location}: images {both} both fit {candidates[0]}")
        waiting[:] = unmatched

    for key in (str, _path, _base, _stem, number_in):
        join(key, lambda image: image.file_name)
    # Tools renumber ids freely, so a bare id counts only where names are absent or all useless.
    names_are_useless = not matched and not any(number_in(image.file_name) for image in waiting)
    join(
        lambda name: number_in(name) or _stem(name),
        lambda image: image.image_id if names_are_useless or not image.file_name else "",
    )
    if not matched:
        sample = next((image.file_name or image.image_id for image in waiting), "no image")
        raise InputError(
            f"{annotations.location}: none of its images (such as {sample}) is among "
            f"{among} (such as {files[0]})"
        )
    return matched


def _label(image: AnnotatedImage) -> str:
    return image.image_id or image.file_name


def _folders_agree(file: str, annotated: str) -> bool:
    """`cats/1.jpg` is not `dogs/1.jpg`. COCO's ids are unique whatever the folder."""
    folders = [_path(name).split("/")[:-1] for name in (file, annotated)]
    if not all(folders) or is_archive(folders[0][-1]) or re.search(r"\d{12}", annotated):
        return True
    return folders[0][-1] == folders[1][-1]
