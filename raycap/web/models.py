"""The deployment that holds the models. It does one thing at a time, and batches captions."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import serve

from raycap.captioners.engine import Engine
from raycap.errors import RaycapError
from raycap.execution.gpus import actor_device
from raycap.plugins import Parcel
from raycap.schema import Pixels
from raycap.web.model_service import ModelService

MAX_BATCH = 32


class Models:
    """A failure that the user must hear of is returned, and so arrives as it was raised."""

    def __init__(self, engine: Engine, detector: str, threads: int, parcel: Parcel) -> None:
        parcel.unpack()
        self._worker = ThreadPoolExecutor(1)
        self._service = self._worker.submit(
            lambda: ModelService(engine, detector, actor_device(), threads)
        )

    async def ready(self) -> Any:
        return await self._run(lambda _: None)

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0.002)
    async def captions(self, families: list[list[Pixels]]) -> list[Any]:
        found = await self._run(lambda service: service.captions(families))
        return [found] * len(families) if isinstance(found, RaycapError) else found

    async def use(self, tool: str, *given: Any) -> Any:
        return await self._run(lambda service: getattr(service, tool)(*given))

    async def _run(self, work: Callable[[ModelService], Any]) -> Any:
        try:
            return await asyncio.wrap_future(
                self._worker.submit(lambda: work(self._service.result()))
            )
        except RaycapError as error:
            return error
