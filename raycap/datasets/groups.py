"""Sorts images by their text, and by whether their reference captions mention it."""

from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.references import NAME_COLUMNS, image_names
from raycap.datasets.tables import column_name, read_table, text_column
from raycap.errors import InputError
from raycap.schema import GROUPS, ImageRecord
from raycap.settings import MAX_PROMPT
from raycap.words import STOP_WORDS, words

SEVERAL = "(several)"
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
    """A table of `image_id` or `file_name`, and more. Each image's one item is its other cells."""
    naming = ("image_id", *NAME_COLUMNS)
    table = read_table(location, [naming], ["group", "prompt"])
    headings = {column_name(heading): heading for heading in table if heading not in naming}
    if not headings:
        raise InputError(f"{location}: no column 'group', nor any other beside the image")
    columns = {name: text_column(table, heading) for name, heading in headings.items()}
    found = AnnotationFile(location)
    images = zip(text_column(table, "image_id"), image_names(table), strict=True)
    for row, (image_id, name) in enumerate(images):
        cells = {column: values[row] for column, values in columns.items() if values[row]}
        if not cells or not (image_id or name):
            found.problems["rows with no image or no group"] += 1
            continue
        if "group" in cells:
            cells["group"] = group_name(cells["group"])
        if len(cells.get("prompt", "")) > MAX_PROMPT:
            raise InputError(f"{location}: a prompt has over {MAX_PROMPT:,} characters")
        image = found.image(image_id, name)
        earlier: dict[str, str] = image.items[0] if image.items else {}
        for column in earlier.keys() & cells.keys():
            if earlier[column] == cells[column]:
                continue
            both = f"{earlier[column]:.60} and {cells[column]:.60}"
            if column == "group":
                raise InputError(f"{location}: image {name or image_id} is in both {both}")
            if column == "prompt":
                raise InputError(f"{location}: image {name or image_id} has two prompts, {both}")
            cells[column] = SEVERAL
        image.items = [earlier | cells]
    return found
