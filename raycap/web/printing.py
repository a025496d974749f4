"""What `serve` prints."""

from typing import Any

import raycap
from raycap.web.options import ServeSpec


def serve(given: dict[str, Any], as_json: bool) -> None:
    spec = ServeSpec(**given, on_ready=lambda url: print(f"Serving on {url}", flush=True))
    raycap.serve(spec)
