"""The command's stdout and stderr."""

import io
import logging
import os
import sys
from typing import Any, TextIO

from raycap.redaction import redact


def open_streams() -> None:
    sys.stdout = _text(os.dup(1), sys.stdout.encoding)
    sys.stderr = _text(os.dup(2), sys.stderr.encoding)
    if not os.environ.get("RAYCAP_DEBUG"):  # Ray's C++ core logs straight to descriptor 2
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    log = logging.getLogger("raycap")
    log.addHandler(_Stderr())
    log.setLevel(logging.INFO)
    log.propagate = False


def say(message: str) -> None:
    """Looks stderr up each time, so that messages go above a live progress bar."""
    print(redact(message), file=sys.stderr, flush=True)


def _text(descriptor: int, encoding: str) -> TextIO:
    file = io.BufferedWriter(_OutlivesItsReader(descriptor, "w"))
    return io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=True)


class _OutlivesItsReader(io.FileIO):
    """With `raycap ... | head`, the job must still end, and with its own exit status."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))
