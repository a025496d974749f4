from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, Text, option
from raycap.errors import GateTripped


def command(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The run to measure against.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The run to judge.")],
    spec: Annotated[
        Text, option("FILE", "A job spec with `gates:`. Default: the standard ones.")
    ] = None,
    out: Annotated[Text, option("DIR", "For the report. Default: NEW/comparisons/BASE.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set two runs side by side, paired by image. Exits with 1 if a gate trips."""
    from raycap.cli import printing
    from raycap.report.verdict_table import comparison_section, headline

    compared = raycap.compare(base, new, gates=spec, out=out)
    if as_json:
        printing.as_json(compared.summary)
    else:
        printing.ungated_measures(compared.summary)
        printing.checks(comparison_section(compared.summary))
        printing.line(f"{headline(compared.summary)}. Report: {compared.report}")
    if not compared.passed:
        raise GateTripped("; ".join(compared.summary["reasons"]))
