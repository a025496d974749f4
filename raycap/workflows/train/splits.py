"""Which images and captions a captioner learns from, and which it is judged on."""

from collections import Counter
from collections.abc import Iterable, Sequence

from raycap.captioners.small.design import split_words
from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.files import decode, read_unpacked
from raycap.datasets.manifest import Manifest
from raycap.datasets.matching import match
from raycap.errors import InputError
from raycap.schema import ImageRecord
from raycap.seeding import digest
from raycap.workflows.train.options import CaptionerSpec

SPLITS = ("train", "validation", "test")
MIN_WORDS, MAX_WORDS = 5, 25
SPLIT_NAMES = {"restval": "train", "val": "validation", "valid": "validation", "dev": "validation"}


def usable(captions: Iterable[str]) -> list[str]:
    return [text for text in captions if MIN_WORDS <= len(split_words(text)) <= MAX_WORDS]


def held_out(names: Sequence[str], share: float, seed: int) -> set[str]:
    """At least one, and never all of several."""
    count = min(max(1, round(share * len(names))), len(names) - 1)
    return set(sorted(names, key=lambda name: digest(seed, "validation", name))[:count])


def split_images(spec: CaptionerSpec, manifest: Manifest) -> dict[str, list[ImageRecord]]:
    """By the given lists, else by the caption file's own splits, else by a seeded share."""
    problems, split_of = manifest.problems, dict[str, str]()
    lists = {split: getattr(spec, f"{split}_list") for split in SPLITS}
    for split, location in lists.items():
        for name in _listed(location, manifest, problems) if location else ():
            if split_of.setdefault(name, split) != split:
                raise InputError(f"{location}: {name} is in the {split_of[name]} list too")
    if not any(lists.values()):
        split_of = {name: SPLIT_NAMES.get(s, s) for name, s in manifest.splits.items()}
    found: dict[str, list[ImageRecord]] = {split: [] for split in SPLITS}
    for image in manifest.images:
        split = split_of.get(image.file_name, "" if spec.train_list else "train")
        if split not in SPLITS:
            problems["images in no split"] += 1
        elif not (image.references if split == "test" else usable(image.references)):
            problems["images with no usable caption"] += 1
        else:
            found[split].append(image)
    if not found["validation"]:
        chosen = held_out([i.file_name for i in found["train"]], spec.validation_share, spec.seed)
        found["validation"] = [image for image in found["train"] if image.file_name in chosen]
        found["train"] = [image for image in found["train"] if image.file_name not in chosen]
    if not (found["train"] and found["validation"]):
        raise InputError(
            f"{spec.captions}: nothing to train on; two images at least need a caption of "
            f"{MIN_WORDS} to {MAX_WORDS} words"
        )
    dropped = sum(len(i.references) - len(usable(i.references)) for i in found["train"])
    problems[f"captions under {MIN_WORDS} or over {MAX_WORDS} words"] = dropped
    return found


def _listed(location: str, manifest: Manifest, problems: Counter[str]) -> list[str]:
    file = AnnotationFile(location)
    for line in decode(read_unpacked(location), location).splitlines():
        if line.strip():
            file.image(line.strip())
    ids = {image.image_id: image.file_name for image in manifest.images}
    matched = match(file, list(ids.values()), ids)
    problems["listed images with no file"] += len(file.images) - len(matched)
    return list(matched)
