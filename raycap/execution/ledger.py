"""The one actor that all of a graph's actors report to. It imports little, so it starts soon."""

from collections import Counter
from typing import Any


class Ledger:
    """Counts the attempts that began and never ended: those during which an actor died.

    Ray repeats such a call without limit, and does not say that it is a repeat.
    """

    def __init__(self) -> None:
        self._unfinished: Counter[tuple[str, str]] = Counter()
        self._actors: list[dict[str, Any]] = []
        self._log: list[str] = []

    def begin(self, stage: str, units: list[str]) -> int:
        """The most attempts that any of these units has left unfinished."""
        earlier = max(self._unfinished[stage, unit] for unit in units)
        if not earlier or len(units) == 1:
            self._unfinished.update((stage, unit) for unit in units)
        return earlier

    def end(self, stage: str, units: list[str]) -> None:
        for unit in units:
            self._unfinished.pop((stage, unit), None)

    def register(self, actor: dict[str, Any]) -> None:
        self._actors.append(actor)

    def actors(self) -> list[dict[str, Any]]:
        return self._actors

    def log(self, entry: str) -> None:
        self._log.append(entry)

    def take_log(self) -> list[str]:
        taken, self._log = self._log, []
        return taken
