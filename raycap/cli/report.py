from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, Priors


def command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")],
    priors: Priors = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's summary.json and report.html again, from its stored rows."""
    from raycap.cli import printing

    printing.job_result(lambda: raycap.write_report(run, priors=priors), printing.summary, as_json)
