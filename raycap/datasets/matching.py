"""Joins annotated images to image files, by name or by id. A doubtful join is never made."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import unquote

from raycap.datasets.annotations import AnnotatedImage, AnnotationFile, canonical_id
from raycap.datasets.images import IMAGE_SUFFIXES
from raycap.errors import InputError
from raycap.storage.archives import is_archive
from raycap.words import words

_NUMBERED = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d+)")
# What labelling tools add to a name: Label Studio a prefix, and Roboflow a suffix.
_PREFIX = re.compile(r"[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?(?:-|__?)(?=.)")
_SUFFIX = re.compile(r"(?:_[a-z]{3,4})?\.rf\.[0-9a-z]{20,}$")
# A name that recurs from folder to folder: `7`, `img_0007`.
_COUNTER = re.compile(r"[a-z]*[ _-]?\d+")
_ON_ANOTHER_MACHINE = re.compile(r"/|[a-z]+:|\.\./|(.*/)?uploads?/")
_GENERIC_FOLDERS = {"", ".", "..", "data", "image", "images", "img", "imgs", "jpegimages"}
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?_?\d*")

Key = Callable[[str], str]


def _path(name: str) -> str:
    if "?" in name and (url := re.match(r"(?:https?://|/data/).*?(?:\?d=([^&]*).*|(?=\?))", name)):
        name = f"/{url[1]}" if url[1] else url[0]  # Label Studio's local files, or a signed URL
    name = unicodedata.normalize("NFC", unquote(name)).replace("\\", "/")
    return name.strip().lower().removeprefix("./")


def _base(name: str) -> str:
    return _path(name).rpartition("/")[2]


def _stem(name: str) -> str:
    base = _base(name)
    return base.rpartition(".")[0] if base.endswith(IMAGE_SUFFIXES) else base


def _folders(name: str) -> list[str]:
    """Those that may tell two images apart."""
    folders = _path(name).split("/")[:-1]
    return [
        folder
        for folder in folders
        if not (folder in _GENERIC_FOLDERS or is_archive(folder) or folder.endswith(".parquet"))
    ]


def number_in(name: str) -> str:
    """The id in `000000000009.jpg` or `COCO_train2014_000000000009.jpg`; else ''."""
    found = _NUMBERED.fullmatch(_stem(name))
    return canonical_id(found[1]) if found else ""


def _plain(stem: str) -> str:
    """Tools replace the spaces and brackets of an uploaded name."""
    return canonical_id("_".join(words(stem.replace("'", ""))))


def _plain_name(name: str) -> str:
    return number_in(name) or _plain(_stem(name))


def _before_upload(names: Iterable[str]) -> Key:
    """Gives a name without what a tool added, or '' if nothing was."""
    prefixes = (_PREFIX.match(_base(name)) for name in names)
    are_random = any(prefix and re.search("[a-f]", prefix[0]) for prefix in prefixes)  # no dates

    def key(name: str) -> str:
        stem = _SUFFIX.sub("", _stem(name))
        if are_random and (prefix := _PREFIX.match(stem)):
            stem = stem[prefix.end() :]
        return "" if stem == _stem(name) else _plain_name(stem)

    return key


def match(
    annotations: AnnotationFile,
    files: Sequence[str],
    ids: Mapping[str, str] | None = None,
    among: str = "the files of --images",
) -> dict[str, AnnotatedImage]:
    """The annotated image of each file that has one. Closer spellings are matched first.

    `ids` holds the file that other annotations give each id.
    """
    join = _Join(annotations, files)
    join.by_known_ids(ids or {})
    join.by(str, str)
    names = [image.file_name for image, _ in join.waiting]
    # A file whose name is exact needs no more, and in a large set that is nearly all of them.
    if any(names) and len(join.matched) < len(files):
        spellings: list[tuple[Key, Key]] = [(key, key) for key in (_path, _base, _stem, number_in)]
        spellings += [(_plain_name, _before_upload(names)), (_before_upload(files), _plain_name)]
        spellings.append((_plain_name, _plain_name))
        for of_file, of_image in spellings:
            join.by(of_file, of_image)
        if not join.folders_tell_apart():
            for of_file, of_image in spellings[1:]:
                join.by(of_file, of_image, may_have_moved=True)
    join.by_bare_ids()
    if not join.matched:
        raise InputError(f"{annotations.location}: {_why_none(annotations, files, among)}")
    return join.matched


class _Join:
    def __init__(self, annotations: AnnotationFile, files: Sequence[str]) -> None:
        self._location, self._files = annotations.location, files
        self._images = list(annotations.images.values())
        self.matched: dict[str, AnnotatedImage] = {}
        self.waiting = [(image, image.file_name) for image in self._images]
        """Each with the name that it is looked for under."""

    def by(self, of_file: Key, of_image: Key, *, may_have_moved: bool = False) -> None:
        if not any(name for _, name in self.waiting) or len(self.matched) == len(self._files):
            return
        free = defaultdict(list)
        for file in self._files:
            if file not in self.matched:
                free[of_file(file)].append(file)
        fits = _may_have_moved if may_have_moved else _folders_agree
        unmatched = []
        for image, name in self.waiting:
            candidates = free.get(key, []) if name and (key := of_image(name)) else []
            candidates = [file for file in candidates if file == name or fits(file, name)]
            if len(candidates) > 1:
                candidates = _in_the_likest_folder(candidates, name)
            if len(candidates) > 1:
                both = " and ".join(sorted(candidates)[:2])
                raise InputError(f"{self._location}: image {_label(image)} fits {both}")
            if not candidates:
                unmatched.append((image, name))
            elif (other := self.matched.setdefault(candidates[0], image)) is not image:
                both = f"{_label(other)} and {_label(image)}"
                raise InputError(f"{self._location}: images {both} both fit {candidates[0]}")
        self.waiting = unmatched

    def by_known_ids(self, ids: Mapping[str, str]) -> None:
        """An id with no name may be another file's id, or the number in a file's name."""
        if not (ids and (bare := {i.image_id for i in self._images if not i.file_name})):
            return
        numbered = {number_in(file): file for file in self._files}
        if torn := sorted(i for i in bare & ids.keys() if numbered.get(i, ids[i]) != ids[i]):
            are_known, are_numbers = bare <= ids.keys(), bare <= numbered.keys()
            if are_known == are_numbers:
                raise InputError(
                    f"{self._location}: id {torn[0]} may be {numbered[torn[0]]}, or "
                    f"{ids[torn[0]]}, which has that id in the annotations; give file names"
                )
            if are_numbers:
                return
        self.waiting = [
            (image, name or ids.get(image.image_id, "")) for image, name in self.waiting
        ]

    def by_bare_ids(self) -> None:
        """Tools renumber freely, so an id counts only where the image's name does not deny it."""
        names_failed = not self.matched

        def usable_id(image: AnnotatedImage) -> str:
            numbers = re.findall(r"\d+", _stem(image.file_name))
            agrees = names_failed and numbers and canonical_id(numbers[-1]) == image.image_id
            is_elsewhere = bool(_folders(image.file_name)) and bool(number_in(image.file_name))
            return image.image_id if not image.file_name or (agrees and not is_elsewhere) else ""

        self.waiting = [(image, usable_id(image)) for image, _ in self.waiting]
        self.by(lambda file: number_in(file) or _stem(file), str.lower)

    def folders_tell_apart(self) -> bool:
        """Whether the annotations know the folders that the files are in."""
        if not self.waiting:
            return True
        theirs = {tuple(_folders(image.file_name)[-1:]) for image in self._images} - {()}
        return any(tuple(_folders(file)[-1:]) in theirs for file in self._files)


def _label(image: AnnotatedImage) -> str:
    return image.file_name or image.image_id


def _splits_differ(file: str, annotated: str) -> bool:
    ours, theirs = (
        [found[1] for folder in _folders(name) if (found := _SPLIT.fullmatch(folder))][-1:]
        for name in (file, annotated)
    )
    return bool(ours and theirs) and ours != theirs


def _folders_agree(file: str, annotated: str) -> bool:
    """`cats/1.jpg` is not `dogs/1.jpg`. COCO's ids are unique whatever the folder."""
    ours, theirs = _folders(file), _folders(annotated)
    if not (ours and theirs) or re.search(r"(?<!\w)(coco_\w+_)?\d{12}\.\w+$", _path(annotated)):
        return True
    return ours[-1] == theirs[-1] and not _splits_differ(file, annotated)


def _may_have_moved(file: str, annotated: str) -> bool:
    if _splits_differ(file, annotated):
        return False
    return bool(_ON_ANOTHER_MACHINE.match(_path(annotated))) or not _COUNTER.fullmatch(_stem(file))


def _in_the_likest_folder(files: list[str], annotated: str) -> list[str]:
    theirs = _folders(annotated)
    shared = Counter[str]()
    for file in files:
        for ours, other in zip(_folders(file)[::-1], theirs[::-1], strict=False):
            if ours != other:
                break
            shared[file] += 1
    return [file for file in files if shared[file] == max(shared.values(), default=0)]


def _why_none(annotations: AnnotationFile, files: Sequence[str], among: str) -> str:
    by_stem = {_stem(file): file for file in files}
    for image in annotations.images.values():
        if image.file_name and (file := by_stem.get(_stem(image.file_name))):
            return (
                f"its {image.file_name} is in another folder than {file}, so they may be different "
                "images; if they are not, give that folder as --images"
            )
    sample = next(map(_label, annotations.images.values()), "no image")
    return f"none of its images (such as {sample}) is among {among} (such as {files[0]})"
