"""The explorer as a Ray Serve application."""

from __future__ import annotations

import os
from typing import Any

from ray import serve

from raycap.errors import InputError
from raycap.models.engine import Engine, resolve_engine
from raycap.pipelines.pools import CPU_CAPTIONER_THREADS, GPU_CAPTIONER_THREADS
from raycap.spec import TOKEN_VARIABLE, ServeSpec, load_spec
from raycap.web.app import create_app
from raycap.web.models import Models

# Serve's own queues are kept out of the way: the application answers 503 itself.
MOST_REQUESTS = 4096
UNLOGGED = {"enable_access_log": False}


@serve.ingress()
class Front:
    def __init__(self, spec: ServeSpec, token: str | None, models: Any) -> None:
        self._app, self._models = create_app(spec, token, models), models

    def __serve_build_asgi_app__(self) -> Any:
        return self._app

    async def ready(self) -> Any:
        return await self._models.ready.remote()


def application(spec: ServeSpec, engine: Engine, token: str | None, on_gpu: bool) -> Any:
    shared = {"max_ongoing_requests": MOST_REQUESTS, "logging_config": UNLOGGED}
    shared |= {"graceful_shutdown_wait_loop_s": 0.1, "graceful_shutdown_timeout_s": 5}
    threads = GPU_CAPTIONER_THREADS if on_gpu else min(CPU_CAPTIONER_THREADS, os.cpu_count() or 1)
    resources = {"num_cpus": 0 if on_gpu else 1, "num_gpus": int(on_gpu)}
    models = serve.deployment(Models, ray_actor_options=resources, **shared)
    # On the head, where the history file is.
    on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    front = serve.deployment(Front, ray_actor_options=on_head, **shared)
    return front.bind(spec, token, models.bind(engine, spec.detector, threads))


def build(options: dict[str, Any]) -> Any:
    """For a Serve config file, as in deploy/rayservice.yaml. Such a server needs a token."""
    spec = load_spec(ServeSpec, None, options)
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        raise InputError(f"set {TOKEN_VARIABLE}: a cluster's server is not on loopback")
    return application(spec, resolve_engine(spec.caption_settings), token, spec.device == "gpu")
