"""The options of `serve`."""

from collections.abc import Callable
from typing import Any

from raycap.options import Command, option
from raycap.spec import (
    DetectorSpec,
    DeviceSpec,
    FromFile,
    Location,
    Locations,
    ModelSpec,
    Names,
    PluginSpec,
)


class ServeSpec(ModelSpec, DetectorSpec, DeviceSpec, PluginSpec, FromFile):
    """Open the explorer: upload a photo, hide something, and watch the caption change."""

    port: int = option(8000, "To listen on.", ge=1, le=65535)
    host: str = option("127.0.0.1", "Off loopback it needs RAYCAP_SERVE_TOKEN.", "ADDRESS")
    allow_host: Names = option((), "The names that browsers reach it by.", "A,B")
    runs: Locations = option((), "A run to browse.", "RUN", flag="--run")
    history: Location = option(
        "~/.local/share/raycap/explorer.sqlite", "The SQLite file of past results.", "FILE"
    )
    queue: int = option(32, "Requests that may wait.", ge=1, le=1024)
    on_ready: Callable[[str], Any] | None = option(None, "Is given its URL.", flag=False, key=False)
    until: Any = option(None, "A threading.Event that stops it.", flag=False, key=False)


COMMANDS = {"serve": Command(ServeSpec, "serve", None, has_json=False)}
