"""`raycap fetch`."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from raycap import storage
from raycap.datasets.downloads import BUNDLES, FILES, download
from raycap.errors import InputError, suggest
from raycap.seeding import digest
from raycap.storage.cache import cache_folder
from raycap.storage.outputs import output_folder

log = logging.getLogger(__name__)


def fetch(
    names: str | Sequence[str], out: str | os.PathLike[str], *, mirror: str | None = None
) -> list[str]:
    """Returns where the zips are. `mirror` is a URL that holds them all, under their own names."""
    asked = [
        name.lower().replace("-", "") for name in ([names] if isinstance(names, str) else names)
    ]
    wanted = dict.fromkeys(part for name in asked for part in BUNDLES.get(name, [name]))
    for name in wanted.keys() - FILES.keys():
        raise InputError(f"unknown dataset {name!r}; {suggest(name, [*BUNDLES, *FILES])}")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise InputError("--mirror: it must be an http:// or https:// URL")
    folder, locations = output_folder(out), []
    with ExitStack() as stack:
        stack.enter_context(storage.claim(folder))
        drafts = Path(folder)
        if storage.is_remote(folder):
            drafts = stack.enter_context(cache_folder("downloads", digest(folder)))
        for url in map(FILES.__getitem__, wanted):
            name = url.rpartition("/")[2]
            locations.append(location := storage.join(folder, name))
            if not storage.exists(location):
                log.info("Fetching %s", name)
                download(storage.join(mirror, name) if mirror else url, drafts / f".{name}.part")
                storage.upload(drafts / f".{name}.part", location)
    return locations
