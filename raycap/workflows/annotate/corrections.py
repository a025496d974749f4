"""Keeps what a user corrected in a model-labelled file, when the model labels more images."""

from collections.abc import Collection
from itertools import count
from typing import Any

Document = dict[str, Any]


def with_images(corrected: Document, fresh: Document, names: Collection[str]) -> Document:
    """`corrected`, but with the images of these names as `fresh` has them."""
    is_text = "imgs" in fresh
    sections = ("imgs", "anns") if is_text else ("images", "annotations")
    images, notes = (_listed(corrected[section]) for section in sections)
    replaced = {image["id"] for image in images if image["file_name"] in names}
    images = [image for image in images if image["id"] not in replaced]
    notes = [note for note in notes if note["image_id"] not in replaced]

    new_images, new_notes = (_listed(fresh[section]) for section in sections)
    taken, id_of = {image["id"] for image in images}, {}
    spare = count(_after([*images, *new_images]))
    for image in new_images:
        if image["file_name"] in names:
            id_of[image["id"]] = next(spare) if image["id"] in taken else image["id"]
            images.append(image | {"id": id_of[image["id"]]})
    added = [note for note in new_notes if note["image_id"] in id_of]
    for number, note in enumerate(added, _after(notes)):
        notes.append(note | {"id": number, "image_id": id_of[note["image_id"]]})

    if not is_text:
        categories = _renumber_categories(corrected, fresh, notes[len(notes) - len(added) :])
        return corrected | {"images": images, "annotations": notes, "categories": categories}
    of_image: dict[str, list[Any]] = {str(image["id"]): [] for image in images}
    for note in notes:
        of_image.get(str(note["image_id"]), []).append(note.get("id"))
    return corrected | {
        "imgs": {str(image["id"]): image for image in images},
        "anns": {str(number): note for number, note in _by_id(notes).items()},
        "imgToAnns": of_image,
    }


def _renumber_categories(corrected: Document, fresh: Document, added: list[Any]) -> list[Any]:
    """A labelling tool renumbers the categories, so the added notes find theirs by name."""
    categories = list(corrected["categories"])
    name_of = {category["id"]: category["name"] for category in fresh["categories"]}
    number_of = {category["name"]: category["id"] for category in categories}
    for note in added:
        if (name := name_of[note["category_id"]]) not in number_of:
            number_of[name] = _after(categories)
            categories.append({"id": number_of[name], "name": name})
        note["category_id"] = number_of[name]
    return categories


def _by_id(notes: list[Any]) -> dict[Any, Any]:
    """A note that was typed in may have no id, or a copied one."""
    found, spare = dict[Any, Any](), count(_after(notes))
    for note in notes:
        number = note.get("id")
        found[next(spare) if number is None or number in found else number] = note
    return found


def _listed(section: Any) -> list[Any]:
    return list(section.values() if isinstance(section, dict) else section)


def _after(entries: list[Any]) -> int:
    return 1 + max((e["id"] for e in entries if isinstance(e.get("id"), int)), default=0)
