from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import RUN_OPTIONS, Spec, Text, checked, option, taking


@taking(*RUN_OPTIONS)
def command(
    spec: Spec = None,
    address: Annotated[Text, option("URL", "The cluster's dashboard, http://HOST:8265.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and leave.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="As for `nightly`.")] = False,
    **options: Any,
) -> None:
    """Send a job and this copy of raycap to a Ray cluster, and end with the job's exit status."""
    settings = checked("RunSpec", spec, options)
    job = raycap.submit(settings, address=address, detach=detach, accept=accept)
    if detach:
        print(job.id)
    raise typer.Exit(job.exit_status or 0)
