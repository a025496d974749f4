"""actors.log: the tracebacks and warnings of a job's actors, which no console shows."""

from __future__ import annotations

import logging
from contextlib import suppress

from raycap import storage
from raycap.errors import RaycapError
from raycap.redaction import redact
from raycap.runs.folder import ACTOR_LOG, RunFolder
from raycap.runs.record import now

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 20


class ActorLog:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.path = folder, folder.path(ACTOR_LOG)
        self.is_written = False

    def add(self, entries: list[str]) -> None:
        """Needs the folder's claim. The oldest entries make room, and a failure is not raised."""
        if not entries:
            return
        text = "".join(f"{now()} {redact(entry).rstrip()}\n\n" for entry in entries)
        with suppress(RaycapError):
            earlier = storage.read_if_present(self.path) or b""
            self._folder.write(ACTOR_LOG, (earlier + text.encode(errors="replace"))[-MAX_BYTES:])
            self.is_written = True

    def __enter__(self) -> ActorLog:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self.is_written:
            return
        if isinstance(error, Exception):
            error.add_note(f"see {self.path}")
        else:
            log.warning("The actors' errors and warnings are in %s", self.path)
