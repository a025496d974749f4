from typing import Annotated

import typer

import raycap
from raycap.cli.options import AsJson, option

app = typer.Typer(help="Train one of raycap's own models.")


@app.command("tree-lstm")
def tree_lstm(
    sick: Annotated[str, option("DIR", "Holds SICK_train.txt and SICK_trial.txt.")],
    out: Annotated[str, option("DIR", "Where tree_lstm.safetensors goes.")],
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Passes.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For weights and order.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train the tree_lstm metric on SICK."""
    from raycap.cli import printing

    trained = raycap.train_tree_lstm(sick, out, epochs=epochs, seed=seed)
    if as_json:
        printing.as_json(trained)
        return
    printing.table(["split", "Pearson"], [(s, f"{r:.4f}") for s, r in trained["pearson"].items()])
    print(f"To score with it, set RAYCAP_TREE_LSTM={trained['weights']}")
