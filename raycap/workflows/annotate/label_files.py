"""cocotext.json and instances.json, which users may correct by hand between runs."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence

import pyarrow.compute as pc

from raycap import storage
from raycap.datasets.files import parse_json
from raycap.errors import InputError
from raycap.runs.folder import RunFolder
from raycap.schema import FORMAT_VERSION, Row
from raycap.seeding import digest
from raycap.workflows.annotate.corrections import Document, with_images

log = logging.getLogger(__name__)

FILES = {"text": "cocotext.json", "instances": "instances.json"}
COLUMNS = {"text": "lines", "instances": "objects"}
WRITTEN = "written.json"
"""By kind, digests of what the model last gave: of the whole file, and of each image's part."""


class LabelFiles:
    def __init__(
        self, folder: RunFolder, makers: Mapping[str, Callable[[Sequence[Row]], Document]]
    ) -> None:
        self._folder, self._makers = folder, makers

    def rows(self) -> list[Row]:
        return (
            self._folder.table().filter(pc.field("status") == "ok").sort_by("file_name").to_pylist()
        )

    def note_what_was_written(self) -> None:
        """A folder may have the files and no WRITTEN. They were made from the rows that it has."""
        has_files = any(storage.exists(self._folder.path(name)) for name in FILES.values())
        if has_files and not self._folder.read_json(WRITTEN) and self._folder.shard_names():
            rows = self.rows()
            self._save({kind: self._made(kind, rows)[1] for kind in self._makers if rows})

    def write(self, rows: Sequence[Row]) -> None:
        before, now = self._folder.read_json(WRITTEN) or {}, {}
        for kind in self._makers:
            data, now[kind] = self._made(kind, rows)
            stored = storage.read_if_present(self._folder.path(FILES[kind]))
            earlier = before.get(kind, {"file": None, "images": {}})
            if stored not in (None, data) and _sha(stored or b"") != earlier["file"]:
                changed = {
                    n for n, d in now[kind]["images"].items() if earlier["images"].get(n) != d
                }
                data = self._merged(kind, stored or b"", data, changed, earlier["images"])
                now[kind]["images"] = earlier["images"] | now[kind]["images"]
            if data != stored:
                self._folder.write(FILES[kind], data)
        self._save(now)

    def _made(self, kind: str, rows: Sequence[Row]) -> tuple[bytes, Document]:
        rows = [row for row in rows if row[COLUMNS[kind]] is not None]
        data = json.dumps(self._makers[kind](rows)).encode()
        parts = {r["file_name"]: digest(r["width"], r["height"], r[COLUMNS[kind]]) for r in rows}
        return data, {"file": _sha(data), "images": parts}

    def _merged(
        self, kind: str, stored: bytes, fresh: bytes, changed: set[str], earlier: Mapping[str, str]
    ) -> bytes:
        path = self._folder.path(FILES[kind])
        log.info("%s has been corrected, and the corrections are kept", path)
        if not changed:
            return stored
        try:
            merged = with_images(parse_json(stored, path), json.loads(fresh), changed)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{path}: no longer in its layout; mend it, or move it away") from None
        if edited := changed & earlier.keys():
            copy = FILES[kind].replace(".json", f".corrected-{_sha(stored)[:8]}.json")
            self._folder.write(copy, stored)
            log.warning(
                "%d edited images were labelled anew; %s has their old labels", len(edited), copy
            )
        return json.dumps(merged).encode()

    def _save(self, written: Document) -> None:
        self._folder.write_json(WRITTEN, {"format_version": FORMAT_VERSION, **written})


def _sha(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
