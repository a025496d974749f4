"""What any job gives to the graph: units of work, and the steps done to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from raycap.schema import Row


class Work(Protocol):
    rows: list[Row]
    failed: bool

    @property
    def id(self) -> str: ...

    def fail(self, reason: str, *, retry: bool) -> None:
        """Gives it error rows. `retry`: the cause may pass, so the next run tries again."""

    def drop_spent(self) -> None:
        """Frees what the next stage does not need. Until then a step can be repeated."""


Step = Callable[[Sequence[Any]], None]


@dataclass(frozen=True)
class Steps:
    """How each actor builds its step."""

    names: tuple[str, str]
    """Of the stage that prepares, and of the one that holds the model."""
    read: Callable[[], Step]
    prepare: Callable[[], Step]
    model: Callable[[str, int], Step]
    """From a device and a number of threads."""
    download: Callable[[], Any]
    score: Callable[[], Step] | None = None
    model_is_remote: bool = False
    needs_gpu: bool = True
    """Whether the model could use one."""
