"""`raycap serve`."""

import logging
import os
import socket
import threading
from contextlib import ExitStack, suppress
from importlib.util import find_spec

from raycap import storage
from raycap.captioners.kinds import resolve_engine
from raycap.errors import InputError, RaycapError, missing_extra
from raycap.execution.cluster import is_embedded, ray_session
from raycap.options import takes
from raycap.runs.folder import RunFolder
from raycap.spec import TOKEN_VARIABLE, ComputeSpec
from raycap.web.history import History
from raycap.web.options import ServeSpec

SHORTEST_TOKEN = 16


@takes(ServeSpec)
def serve(spec: ServeSpec) -> None:
    """Serves the explorer until Ctrl-C or `until`."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("`raycap serve`", "serve")
    _check(spec, token)
    (engine := resolve_engine(spec.caption_settings)).download()

    for check in ("READY", "HEALTH"):  # or Ray ends its own proxy whenever the machine is busy
        os.environ.setdefault(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", "60")
    from ray import serve as ray_serve

    from raycap.execution.gpus import uses_gpus
    from raycap.web.deployments import UNLOGGED, application

    quiet = logging.getLogger("ray.serve")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(ray_session(None))
        stack.callback(setattr, quiet, "disabled", quiet.disabled)
        quiet.disabled = True
        on_gpu = not engine.is_remote and uses_gpus(ComputeSpec(device=spec.device), True)
        where = {"host": spec.host, "port": spec.port}
        ray_serve.start(http_options=where, proxy_location="HeadOnly", logging_config=UNLOGGED)
        stack.callback(ray_serve.shutdown)
        front = ray_serve.run(application(spec, engine, token, on_gpu))
        if isinstance(failure := front.ready.remote().result(), RaycapError):
            raise failure
        host = f"[{spec.host}]" if ":" in spec.host else spec.host
        if spec.on_ready:
            spec.on_ready(f"http://{host}:{spec.port}")
        (spec.until or threading.Event()).wait()


def _check(spec: ServeSpec, token: str | None) -> None:
    from raycap.web.guard import is_loopback

    if not token and not is_loopback(spec.host):
        raise InputError(
            f"--host {spec.host} is open to other machines: set {TOKEN_VARIABLE} first"
        )
    if not token and spec.allow_host:
        raise InputError(f"--allow-host lets other machines in: set {TOKEN_VARIABLE} first")
    if token and len(token) < SHORTEST_TOKEN:
        raise InputError(f"{TOKEN_VARIABLE} needs {SHORTEST_TOKEN} characters at least")
    if not is_embedded(None):
        raise InputError("`raycap serve` starts a Ray of its own; on a cluster, use a RayService")
    try:
        family = socket.AF_INET6 if ":" in spec.host else socket.AF_INET
        socket.create_server((spec.host, spec.port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"cannot listen on {spec.host}:{spec.port} ({cause})") from None
    for location in spec.runs:
        if not (folder := RunFolder(location)).study_record() or not folder.shard_names():
            raise InputError(f"{location}: the run has stored nothing yet")
    if storage.is_remote(spec.history):
        raise InputError("--history: SQLite needs a local file")
    History(spec.history)
