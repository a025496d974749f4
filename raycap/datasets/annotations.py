"""What any annotation file says about its images, before they are joined to image files."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from raycap.datasets.images import IMAGE_SUFFIXES


def canonical_id(value: Any) -> str:
    """9, 9.0, "9" and "000000000009" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdigit() else text


@dataclass(slots=True)
class AnnotatedImage:
    image_id: str
    file_name: str
    size: tuple[int, int] | None = None
    items: list[Any] = field(default_factory=list)
    """Its TextBoxes, Instances or captions."""
    labels: list[str] = field(default_factory=list)
    """One for each annotation that shows something to be there, usable or not; or its split."""
    upright: bool = False
    has_faulty_text: bool = False
    share_digits: int = 0
    """If its coordinates are shares of the image's sides, the decimals that they have."""


@dataclass
class AnnotationFile:
    location: str
    images: dict[str, AnnotatedImage] = field(default_factory=dict)
    problems: Counter[str] = field(default_factory=Counter)
    categories: list[str] = field(default_factory=list)
    labelled_by: dict[str, str] | None = None
    """The `model` that made it and the `shape` of its regions, where it says so."""

    def image(self, image_id: str, file_name: str = "") -> AnnotatedImage:
        """The one that a table's row names, added if it is new. Either may be empty."""
        if not file_name and image_id.lower().endswith(IMAGE_SUFFIXES):
            image_id, file_name = "", image_id
        image = AnnotatedImage(canonical_id(image_id), file_name)
        return self.images.setdefault(file_name or image.image_id, image)
