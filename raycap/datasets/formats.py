"""The registry of annotation formats."""

from collections.abc import Callable
from typing import Any, NamedTuple

from raycap import storage
from raycap.datasets import coco
from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.groups import read_groups
from raycap.datasets.references import read_references
from raycap.errors import InputError
from raycap.registry import Decorator, Registry

FROM_COCO = {"text": coco.text_of, "instances": coco.instances_of, "captions": coco.captions_of}


class Format(NamedTuple):
    option: str
    suffix: str
    read: Callable[[str, str], AnnotationFile]
    """From its location, and a hint at which member of an archive is meant."""


FORMATS = Registry[Format]("format", __name__)


def register_format(name: str, option: str, suffix: str = "") -> Decorator:
    """For `f(data)`, which turns the bytes of a file with that suffix into a COCO document.

    `option` is text, instances or captions. With no suffix it is for `f(location, hint)`, which
    gives an AnnotationFile of any file that no other format takes.
    """
    if suffix and option not in FROM_COCO:
        raise InputError(f"format {name!r}: its option is one of {', '.join(FROM_COCO)}")

    def register(code: Any) -> Any:
        def converted(location: str, hint: str) -> AnnotationFile:
            with FORMATS.calling(name):
                if not isinstance(document := code(storage.read(location)), dict):
                    raise ValueError("it returned no dict in COCO's layout")
                return FROM_COCO[option](document, location)

        FORMATS.add(name, Format(option, suffix.lower(), converted if suffix else code), code)
        return code

    return register


def read_annotations(option: str, location: str, hint: str = "") -> AnnotationFile:
    """The format that was registered last is asked first."""
    offered = (its for its in reversed(FORMATS.parts.values()) if its.option == option)
    return next(its for its in offered if location.lower().endswith(its.suffix)).read(
        location, hint
    )


@register_format("coco_text", "text")
def _text(location: str, hint: str) -> AnnotationFile:
    return coco.text_of(coco.load(location, "text", hint), location)


@register_format("coco_instances", "instances")
def _instances(location: str, hint: str) -> AnnotationFile:
    return coco.instances_of(coco.load(location, "instances", hint), location)


register_format("captions", "captions")(read_references)
register_format("groups", "groups")(read_groups)
