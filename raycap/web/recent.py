"""Photos that programs have sent. They are held for a while in memory, and never stored."""

import secrets
import time

MAX_BYTES, HELD_S = 256 << 20, 3600


class RecentPhotos:
    def __init__(self) -> None:
        self._photos: dict[str, tuple[float, bytes]] = {}

    def add(self, data: bytes) -> str:
        """Returns its id, which cannot be guessed, and is all that is needed to use it."""
        self._photos[entry := secrets.token_hex(16)] = time.monotonic(), data
        self._drop_oldest()
        return entry

    def get(self, entry: str) -> bytes | None:
        self._drop_oldest()
        return self._photos[entry][1] if entry in self._photos else None

    def _drop_oldest(self) -> None:
        held = sum(len(data) for _, data in self._photos.values())
        for entry, (added, data) in list(self._photos.items()):
            if held <= MAX_BYTES and time.monotonic() - added < HELD_S:
                break
            held -= len(data)
            del self._photos[entry]
