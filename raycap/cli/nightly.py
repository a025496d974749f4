from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import RUN_OPTIONS, AsJson, Spec, Text, checked, option, taking
from raycap.errors import GateTripped


@taking(*RUN_OPTIONS)
def command(
    spec: Spec = None,
    out: Annotated[Text, option("DIR", "Where the history and the dated runs are kept.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Make tonight the anchor.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Evaluate the model as it is now. Exits with 1 if it has become worse."""
    from raycap.cli import printing

    settings = checked("RunSpec", spec, options | {"out": out})
    result = raycap.nightly(settings, accept=accept)
    night = result.night
    if as_json:
        printing.as_json(night)
    else:
        for role, found in result.comparisons.items():
            print(f"Against the {role} run, {night['compared'][role]}:")
            printing.comparison(found, gated_only=True)
        rows = f"{night['rows']['made']:,} rows made, {night['rows']['reused']:,} reused"
        print(f"{night['name']}: {night['verdict']} ({rows})\nTrend: {result.trend}")
    if not result.passed:
        raise GateTripped("; ".join(night["reasons"]))
