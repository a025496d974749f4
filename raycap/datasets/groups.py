"""Sorts images by their text, and by whether their reference captions mention it."""

from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.references import NAME_COLUMNS, image_names
from raycap.datasets.tables import read_table, text_column
from raycap.errors import InputError
from raycap.schema import GROUPS, ImageRecord
from raycap.words import STOP_WORDS, words

# In a summary, `all` stands for every group together.
_STANDARD_SPELLING = {group.lower(): group for group in GROUPS} | {"all": "All"}


def assign_group(image: ImageRecord, has_text: bool | None) -> None:
    """`has_text` is None for an image that was never checked for text."""
    legible = {word for box in image.boxes if box.legible for word in words(box.text)}
    image.legible_words = sorted(word for word in legible - STOP_WORDS if len(word) >= 2)
    if image.legible_words:
        said = {word for reference in image.references for word in words(reference)}
        image.matched_words = [word for word in image.legible_words if word in said]
    if not has_text:
        image.group = "unknown" if has_text is None else "A"
    elif not image.references:
        image.group = "text"
    else:
        image.group = "C" if image.matched_words else "B"


def group_name(label: str) -> str:
    return _STANDARD_SPELLING.get(label.lower(), label)


def read_groups(location: str, hint: str = "") -> AnnotationFile:
    """A table of `image_id` or `file_name`, and `group`. Each image's one item is its group."""
    table = read_table(location, [("image_id", *NAME_COLUMNS), "group"])
    ids, labels = text_column(table, "image_id"), text_column(table, "group")
    found = AnnotationFile(location)
    for image_id, name, label in zip(ids, image_names(table), labels, strict=True):
        if not label or not (image_id or name):
            found.problems["rows with no image or no group"] += 1
            continue
        image, group = found.image(image_id, name), group_name(label)
        if image.items not in ([], [group]):
            both = f"{image.items[0]} and {group}"
            raise InputError(f"{location}: image {name or image_id} is in both {both}")
        image.items = [group]
    return found
