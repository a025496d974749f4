"""The failures that users see as one line, without a traceback."""

import difflib
from collections.abc import Iterable
from typing import Any

from raycap.redaction import redact


class RaycapError(Exception):
    """The job failed. What it had stored is intact."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(RaycapError):
    """Bad usage or unusable input. The message names the file or option, and the cause."""

    exit_status = 2


class StorageError(RaycapError):
    """A read or write failed for a transient reason."""


class TooManyFailures(RaycapError):
    """The run ended and wrote everything, but too many of its images failed."""

    def __init__(self, message: str, summary: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.summary = summary or {}


class GateTripped(RaycapError):
    """The new run is worse than its base."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs an extra: in raycap's folder, run `pip install '.[{extra}]'`")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return redact(lines[0]) if lines else type(error).__name__


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: near matches, else some of the known ones."""
    known = list(known)
    if near := difflib.get_close_matches(word, known):
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"known: {', '.join(known[:10])}{', ...' if len(known) > 10 else ''}"
