from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import (
    Detector,
    Device,
    Number,
    Spec,
    Text,
    checked,
    local_model_options,
    option,
    remote_model_options,
    taking,
)

Runs = Annotated[list[str] | None, typer.Option("--run", metavar="RUN", help="A run to browse.")]


def _serving(
    port: Annotated[Number, option("N", "Default: 8000.")] = None,
    host: Annotated[Text, option("ADDRESS", "Off loopback it needs RAYCAP_SERVE_TOKEN.")] = None,
    allow_host: Annotated[Text, option("A,B", "The names that browsers reach it by.")] = None,
    runs: Runs = None,
    history: Annotated[Text, option("FILE", "The SQLite file of past results.")] = None,
    queue: Annotated[Number, option("N", "Requests that may wait. Default: 32.")] = None,
    detector: Detector = None,
    device: Device = None,
) -> None: ...


@taking(_serving, local_model_options, remote_model_options)
def command(spec: Spec = None, **options: Any) -> None:
    """Open the explorer: upload a photo, hide something, and watch the caption change."""
    settings = checked("ServeSpec", spec, options)
    raycap.serve(settings, on_ready=lambda url: print(f"Serving on {url}", flush=True))
