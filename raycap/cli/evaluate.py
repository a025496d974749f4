from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, Captions, option


def command(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="COCO results, or a run.")],
    captions: Captions = None,
    ablation: Annotated[str | None, option("NAME", "Of a run: score these captions.")] = None,
    meteor: Annotated[bool, typer.Option("--meteor", help="Add METEOR; needs Java.")] = False,
    as_json: AsJson = False,
) -> None:
    """BLEU, ROUGE and CIDEr-D, as the COCO evaluation gives them."""
    from raycap.cli import printing
    from raycap.report.wording import unsupported_text

    scores = raycap.evaluate(results, captions, ablation=ablation, meteor=meteor)
    if as_json:
        printing.as_json(scores)
        return
    rows = [(name, f"{value:.6f}") for name, value in scores.items() if isinstance(value, float)]
    printing.table(["metric", "score"], rows)
    for reason in unsupported_text(scores):
        print(reason)
    print(f"{scores['images']:,} images; {scores['without_references']:,} more had no references")
    printing.variety(scores)
    print(scores["signature"])
