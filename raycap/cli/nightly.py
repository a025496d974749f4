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
    from raycap.report.verdict_table import night_sections
    from raycap.report.wording import figure

    settings = checked("RunSpec", spec, options | {"out": out})
    result = raycap.nightly(settings, accept=accept)
    night = result.night
    if as_json:
        printing.as_json(night)
    else:
        if not result.comparisons:
            printing.table(
                ["metric", "value"], [(n, figure(v)) for n, v in night["values"].items()]
            )
        for section in night_sections(night, result.comparisons):
            printing.checks(section)
        if night["model_changed"]:
            printing.line(f"The model has changed: {night['model_changed']}")
        rows = f"{night['rows']['made']:,} rows made, {night['rows']['reused']:,} reused"
        print(f"{night['name']}: {night['verdict']} ({rows})\nTrend: {result.trend}")
    if not result.passed:
        raise GateTripped("; ".join(night["reasons"]))
