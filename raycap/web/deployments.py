"""The explorer as a Ray Serve application."""

import os
from typing import Any

from ray import serve

from raycap import plugins
from raycap.captioners.engine import Engine
from raycap.captioners.kinds import resolve_engine
from raycap.errors import InputError
from raycap.execution.pools import CPU_CAPTIONER_THREADS, GPU_CAPTIONER_THREADS
from raycap.plugins import Parcel
from raycap.spec import TOKEN_VARIABLE
from raycap.web.app import create_app
from raycap.web.models import Models
from raycap.web.options import ServeSpec

# Serve's own queues are kept out of the way: the application answers 503 itself.
MAX_REQUESTS = 4096
UNLOGGED = {"enable_access_log": False}


@serve.ingress()
class Front:
    def __init__(self, spec: ServeSpec, token: str | None, models: Any, parcel: Parcel) -> None:
        parcel.unpack()
        self._app, self._models = create_app(spec, token, models), models

    def __serve_build_asgi_app__(self) -> Any:
        return self._app

    async def ready(self) -> Any:
        return await self._models.ready.remote()


def application(spec: ServeSpec, engine: Engine, token: str | None, on_gpu: bool) -> Any:
    shared = {"max_ongoing_requests": MAX_REQUESTS, "logging_config": UNLOGGED}
    shared |= {"graceful_shutdown_wait_loop_s": 0.1, "graceful_shutdown_timeout_s": 5}
    threads = GPU_CAPTIONER_THREADS if on_gpu else min(CPU_CAPTIONER_THREADS, os.cpu_count() or 1)
    resources = {"num_cpus": 0 if on_gpu else 1, "num_gpus": int(on_gpu)}
    models = serve.deployment(Models, ray_actor_options=resources, **shared)
    # On the head, where the history file is.
    on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    front = serve.deployment(Front, ray_actor_options=on_head, **shared)
    parcel, spec = Parcel.pack(), spec.updated(on_ready=None, until=None)
    return front.bind(spec, token, models.bind(engine, spec.detector, threads, parcel), parcel)


def build(options: dict[str, Any]) -> Any:
    """For a Serve config file, as in deploy/rayservice.yaml. Such a server needs a token."""
    spec = ServeSpec(**options)
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        raise InputError(f"set {TOKEN_VARIABLE}: a cluster's server is not on loopback")
    with plugins.loaded(spec.plugins):
        return application(spec, resolve_engine(spec.caption_settings), token, spec.device == "gpu")
