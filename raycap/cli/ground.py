from typing import Annotated, Any

import typer

import raycap
from raycap.cli.options import (
    AsJson,
    Detector,
    Text,
    checked,
    compute_options,
    job_options,
    local_model_options,
    option,
    taking,
)
from raycap.errors import InputError

MODEL = "SigLIP (default), a trained region model, or any local captioner."


def _grounding(
    queries: Annotated[Text, option("FILE", "A table, refs(...).p, or an Entities folder.")] = None,
    split: Annotated[Text, option("NAME", "Only this split of them.")] = None,
    candidates: Annotated[Text, option("generated|annotated|FILE", "Default: generated.")] = None,
    describe: Annotated[bool | None, typer.Option(help="Say what each given box holds.")] = None,
    model: Annotated[Text, option("ID", MODEL)] = None,
    detector: Detector = None,
) -> None: ...


@taking(job_options, local_model_options, _grounding, compute_options)
def command(
    given: Annotated[list[str] | None, typer.Argument(metavar="[SPEC | IMAGE PHRASE]")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the box that each phrase names. With IMAGE and PHRASE, draw that one answer."""
    from raycap.cli import printing

    first, rest = (given[0], given[1:]) if given else (None, [])
    if len(rest) > 1:
        raise InputError("put the phrase in quotes: raycap ground IMAGE 'man far right'")
    if rest:
        found = raycap.locate(first, rest[0], **options)
        if as_json:
            return printing.as_json(found)
        return printing.line(f"Box (x, y, width, height): {found['boxes'][0]}, in {found['png']}")

    def show(summary: dict[str, Any]) -> None:
        from raycap.report.grounding import recall_table

        printing.report_table(recall_table(summary))
        printing.errors(summary, "queries")

    settings = checked("GroundSpec", first, options)
    return printing.job_result(lambda: raycap.ground(settings), show, as_json)
