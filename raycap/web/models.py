"""The deployment that holds the models. It does one thing at a time, and batches captions."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import serve

from raycap.errors import RaycapError
from raycap.models.engine import Engine
from raycap.pipelines.graph import actor_device
from raycap.schema import Pixels
from raycap.tasks.workbench import Workbench

MOST_BATCH = 32


class Models:
    """A failure that the user must hear of is returned, and so arrives as it was raised."""

    def __init__(self, engine: Engine, detector: str, threads: int) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._bench = self._worker.submit(
            lambda: Workbench(engine, detector, actor_device(), threads)
        )

    async def ready(self) -> Any:
        return await self._run(lambda _: None)

    @serve.batch(max_batch_size=MOST_BATCH, batch_wait_timeout_s=0.002)
    async def captions(self, families: list[list[Pixels]]) -> list[Any]:
        found = await self._run(lambda bench: bench.captions(families))
        return [found] * len(families) if isinstance(found, RaycapError) else found

    async def use(self, tool: str, *given: Any) -> Any:
        return await self._run(lambda bench: getattr(bench, tool)(*given))

    async def _run(self, work: Callable[[Workbench], Any]) -> Any:
        try:
            return await asyncio.wrap_future(
                self._worker.submit(lambda: work(self._bench.result()))
            )
        except RaycapError as error:
            return error
