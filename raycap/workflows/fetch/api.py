"""`raycap fetch`."""

import logging
from contextlib import ExitStack
from pathlib import Path

from raycap import storage
from raycap.errors import InputError, suggest
from raycap.options import takes
from raycap.seeding import digest
from raycap.storage.cache import cache_folder
from raycap.workflows.fetch.downloads import BUNDLES, FILES, download
from raycap.workflows.fetch.options import FetchSpec

log = logging.getLogger(__name__)


@takes(FetchSpec)
def fetch(spec: FetchSpec) -> list[str]:
    """Returns where the zips are."""
    asked, mirror = [name.lower().replace("-", "") for name in spec.names], spec.mirror
    wanted = dict.fromkeys(part for name in asked for part in BUNDLES.get(name, [name]))
    for name in wanted.keys() - FILES.keys():
        raise InputError(f"unknown dataset {name!r}; {suggest(name, [*BUNDLES, *FILES])}")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise InputError("--mirror: it must be an http:// or https:// URL")
    folder, locations = spec.out, []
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
                source = storage.join(mirror, name) if mirror else url
                download(source, drafts / f".{name}.part", location)
    return locations
