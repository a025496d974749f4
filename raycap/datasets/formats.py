"""The registry of annotation formats."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from raycap import storage
from raycap.datasets import coco, label_folders
from raycap.datasets.annotations import AnnotationFile
from raycap.datasets.box_tables import is_box_table, read_box_table
from raycap.datasets.groups import read_groups
from raycap.datasets.references import read_references
from raycap.datasets.shard_captions import holds_shards, read_shard_captions
from raycap.errors import InputError
from raycap.registry import Decorator, Registry

FROM_COCO = {"text": coco.text_of, "instances": coco.instances_of, "captions": coco.captions_of}


class Format(NamedTuple):
    option: str
    claims: Callable[[str], bool]
    """Whether a location holds this format."""
    read: Callable[[str, str], AnnotationFile]
    """From its location, and a hint at which member of an archive is meant."""


FORMATS = Registry[Format]("format", __name__)


def register_format(
    name: str, option: str, suffix: str = "", claims: Callable[[str], bool] | None = None
) -> Decorator:
    """For `f(data)`, which turns the bytes of a file with that suffix into a COCO document.

    `option` is text, instances or captions. With no suffix it is for `f(location, hint)`, which
    gives an AnnotationFile of what `claims` accepts, or else of what no other format takes.
    """
    if suffix and option not in FROM_COCO:
        raise InputError(f"format {name!r}: its option is one of {', '.join(FROM_COCO)}")

    def register(code: Any) -> Any:
        def converted(location: str, hint: str) -> AnnotationFile:
            with FORMATS.calling(name):
                if not isinstance(document := code(storage.read(location)), dict):
                    raise ValueError("it returned no dict in COCO's layout")
                return FROM_COCO[option](document, location)

        takes = claims or (lambda location: location.lower().endswith(suffix.lower()))
        FORMATS.add(name, Format(option, takes, converted if suffix else code), code)
        return code

    return register


def read_annotations(option: str, location: str, hint: str = "") -> AnnotationFile:
    """The format that was registered last is asked first."""
    offered = (its for its in reversed(FORMATS.parts.values()) if its.option == option)
    return next(its for its in offered if its.claims(location)).read(location, hint)


def _from_json(option: str, location: str, hint: str) -> AnnotationFile:
    if isinstance(document := coco.load(location, option, hint), list) and document:
        return read_box_table(option, location)
    return FROM_COCO[option](document, location)


for _option in ("text", "instances"):
    register_format(f"coco_{_option}", _option)(partial(_from_json, _option))
    for _name, _claims, _read in (
        ("table", is_box_table, read_box_table),
        ("masks", partial(label_folders.holds, ".png"), label_folders.read_masks),
        ("yolo", partial(label_folders.holds, ".txt"), label_folders.read_yolo),
        ("voc", partial(label_folders.holds, ".xml"), label_folders.read_voc),
    ):
        register_format(f"{_name}_{_option}", _option, claims=_claims)(partial(_read, _option))
register_format("captions", "captions")(read_references)
register_format("shard_captions", "captions", claims=holds_shards)(read_shard_captions)
register_format("groups", "groups")(read_groups)
