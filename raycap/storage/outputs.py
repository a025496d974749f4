"""Where raycap may write: never into a run's own folders, and never over another's file."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from raycap import storage
from raycap.errors import InputError, RaycapError

# Anything put in these would be read as part of the run, or be replaced by it.
_RUN_PART = re.compile(
    r"/(results|superseded|variants|readability|priors/(original|ablated))(?=/|$)"
)


def output_folder(out: str | os.PathLike[str]) -> str:
    """The location of an `--out`."""
    location = storage.absolute(out)
    if storage.is_remote(location) and not location.startswith("s3://"):
        from raycap.storage.other_stores import refuse_writing

        refuse_writing(location)
    real = location if storage.is_remote(location) else os.path.realpath(location)
    for part in _RUN_PART.finditer(real):
        record = None
        with suppress(RaycapError):  # the folders above may be closed to this user
            record = storage.read_if_present(storage.join(real[: part.start()], "run.json"))
        if record and b'"format_version"' in record:
            raise InputError(f"{location}: a run keeps its {part[1]} there; choose another --out")
    return location


def refuse_foreign(folder: str, is_ours: Mapping[str, Callable[[bytes], bool]]) -> None:
    """For files that are about to be replaced: by name, how to know one that raycap wrote."""
    for name, check in is_ours.items():
        stored = storage.read_if_present(storage.join(folder, name))
        if stored is not None and not check(stored):
            raise InputError(f"{folder}: raycap did not write its {name}; choose another --out")


def is_our_page(stored: bytes) -> bool:
    return b"<title>raycap: " in stored[:2000]


def is_our_json(stored: bytes) -> bool:
    return stored.startswith(b'{\n "format_version": ')
