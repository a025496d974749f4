from typing import Annotated

import typer

import raycap
from raycap.cli.options import Address, AsJson, option
from raycap.errors import InputError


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
    typical: Annotated[bool, typer.Option("--typical", help="Each file's own words.")] = False,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Count words and word pairs in captions, and give P(word | given)."""
    from raycap.cli import printing

    if typical:
        if given or out or phrases:
            raise InputError("--typical goes with none of --given, --out and --phrases")
        by_source = raycap.typical_words(sources, top=top, column=column)
        if as_json:
            return printing.as_json(by_source)
        rows = [
            [s.rpartition("/")[2], w["word"], f"{w['count']:,}", f"{w['npmi']:.3f}"]
            for s, its in by_source.items()
            for w in its
        ]
        return printing.table(["source", "word", "captions", "NPMI"], rows, text_columns=2)
    options = {"min_count": min_count, "phrases": phrases, "column": column, "address": address}
    found = raycap.companions(sources, given, top=top, out=out, **options)
    return printing.as_json(found) if as_json else printing.companions(found, given)
