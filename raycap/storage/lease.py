"""A claim on a folder of an object store: a lease kept by conditional writes."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from raycap.errors import RaycapError, StorageError
from raycap.storage.backend import CLAIM_FILE, Claim, NotFound, in_use

log = logging.getLogger(__name__)

RENEW_EVERY_S = 3.0
DEAD_AFTER_S = 15.0
STALE = f'"{"0" * 32}"'  # no file's ETag


class Conflict(StorageError):
    pass


class Versioned(Protocol):
    def read_version(self, location: str) -> tuple[bytes, str]: ...
    def put(self, location: str, data: bytes, **condition: str) -> str: ...


@contextmanager
def hold_lease(store: Versioned, folder: str) -> Iterator[Claim]:
    lease = _Lease(store, folder)
    ended = threading.Event()

    def keep_alive() -> None:
        while not ended.wait(RENEW_EVERY_S):
            with suppress(RaycapError):  # the next write finds out and reports it
                lease.renew()

    threading.Thread(target=keep_alive, daemon=True).start()
    try:
        yield lease.renew
    finally:
        ended.set()
        with suppress(RaycapError):  # left held, it runs out by itself
            lease.renew(release=True)


class _Lease:
    def __init__(self, store: Versioned, folder: str) -> None:
        self._store, self._folder, self._location = store, folder, f"{folder}/{CLAIM_FILE}"
        self._owner, self._lock, self._released = uuid.uuid4().hex, threading.Lock(), False
        try:
            self._put(**self._condition_to_take())
        except Conflict:
            raise in_use(folder) from None
        self._is_conditional = self._is_refused(IfNoneMatch="*") and self._is_refused(IfMatch=STALE)
        if not self._is_conditional:
            log.warning(
                "%s: this store ignores conditional writes, so the claim on it rests on timing",
                folder,
            )
            time.sleep(RENEW_EVERY_S)  # of jobs that began together, the last to write stays
            if not self._is_owner():
                raise in_use(folder)

    def _is_refused(self, **false_condition: str) -> bool:
        try:
            self._put(**false_condition)
        except Conflict:
            return True
        return False

    def _is_owner(self) -> bool:
        stored, version = self._store.read_version(self._location)
        if is_ours := json.loads(stored)["owner"] == self._owner:
            self._version = version
        return is_ours

    def renew(self, release: bool = False) -> None:
        with self._lock:
            if self._released:
                return
            self._released = release
            if self._is_conditional and not self._is_refused(IfMatch=self._version):
                return
            # A renewal that was given up on may have arrived all the same.
            if not self._is_owner():
                raise Conflict(f"{self._folder}: another raycap job took over")
            self._put(IfMatch=self._version)

    def _put(self, **condition: str) -> None:
        state = {"owner": self._owner, "held": not self._released, "beat": uuid.uuid4().hex}
        self._version = self._store.put(self._location, json.dumps(state).encode(), **condition)

    def _condition_to_take(self) -> dict[str, str]:
        """Death is told by watching the file, so that no two machines' clocks need agree."""
        try:
            stored, version = self._store.read_version(self._location)
        except NotFound:
            return {"IfNoneMatch": "*"}
        if json.loads(stored)["held"]:
            log.info("%s is claimed; checking whether that job is alive", self._folder)
            deadline = time.monotonic() + DEAD_AFTER_S
            while time.monotonic() < deadline:
                time.sleep(RENEW_EVERY_S / 3)
                if self._store.read_version(self._location)[1] != version:
                    raise in_use(self._folder)
        return {"IfMatch": version}
