from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, Captions, Metrics, Priors, option


def command(
    source: Annotated[
        str,
        typer.Argument(metavar="PAIRS|RUN", help="A run, or a CSV, JSON Lines or Parquet file."),
    ],
    out: Annotated[str, option("DIR", "Where the scored rows, summary and report go.")],
    metrics: Metrics = None,
    captions: Captions = None,
    priors: Priors = None,
    as_json: AsJson = False,
) -> None:
    """Score stored captions, or anyone's pairs of image_id, original and ablated."""
    from raycap.cli import printing

    options = {"metrics": metrics, "captions": captions, "priors": priors}
    printing.job_result(lambda: raycap.score(source, out, **options), printing.summary, as_json)
