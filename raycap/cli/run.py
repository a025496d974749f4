from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import RUN_OPTIONS, AsJson, Spec, checked, taking


@taking(*RUN_OPTIONS)
def command(
    spec: Spec = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check and count.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Hide text or background, caption again, and measure the change."""
    from raycap.cli import printing

    if dry_run:
        printing.overview(raycap.dry_run(spec, **options), as_json)
        return
    settings = checked("RunSpec", spec, options)
    printing.job_result(lambda: raycap.run(settings), printing.summary, as_json)
