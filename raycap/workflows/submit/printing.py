"""What `submit` prints."""

import sys
from typing import Any

import raycap
from raycap.workflows.submit.options import SubmitSpec


def submit(given: dict[str, Any], as_json: bool) -> None:
    spec = SubmitSpec(**given)
    job = raycap.submit(spec)
    if spec.detach:
        print(job.id)
    sys.exit(job.exit_status or 0)
