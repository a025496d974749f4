"""Options that several commands share."""

from typing import Annotated, Any

import typer


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Captions = Annotated[str | None, option("FILE", "Reference captions, in COCO's layout.")]
Metrics = Annotated[
    str | None,
    option(
        "M,N",
        "Beside changed, jaccard and logprob_drop: embedding, tree_lstm, bleu_diff, cider_diff. "
        "Default: embedding, and the last two where there are references.",
    ),
]
Priors = Annotated[
    str | None,
    option("PATH", "Training priors: stored ones, or a caption file. Default: the references."),
]
Address = Annotated[
    str | None, option("RAY", "A running Ray cluster: auto, or HOST:PORT. Default: embedded.")
]
