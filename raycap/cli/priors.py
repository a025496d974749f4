from typing import Annotated

import typer

import raycap
from raycap.cli.options import Address, AsJson, option


def command(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="CAPTIONS...", help="Caption files, runs or stored priors."),
    ],
    out: Annotated[str | None, option("DIR", "Store the counts here.")] = None,
    given: Annotated[str | None, option("WORD", "A word or phrase: list its companions.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many words to list.")] = 10,
    min_count: Annotated[int, typer.Option(min=1, metavar="N", help="Drop rarer pairs.")] = 1,
    phrases: Annotated[str | None, option("P,Q", "Phrases to store, beside COCO's.")] = None,
    column: Annotated[str | None, option("NAME", "The table column that holds captions.")] = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Count words and word pairs in captions, and give P(word | given)."""
    from raycap.cli import printing

    options = {"min_count": min_count, "phrases": phrases, "column": column, "address": address}
    found = raycap.companions(sources, given, top=top, out=out, **options)
    if as_json:
        printing.as_json(found)
    else:
        printing.companions(found, given)
