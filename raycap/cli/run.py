from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import RUN_OPTIONS, AsJson, Spec, taking
from raycap.errors import TooManyFailures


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
    try:
        result = raycap.run(spec, **options)
    except TooManyFailures as failure:
        printing.summary(failure.summary, None, as_json)
        raise
    printing.summary(result.summary, result.report, as_json)
