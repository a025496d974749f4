"""What `train` prints."""

from typing import Any

from raycap.report import terminal
from raycap.report.wording import figure


def correlations(trained: dict[str, Any]) -> None:
    terminal.table(["split", "Pearson"], [(s, f"{r:.4f}") for s, r in trained["pearson"].items()])
    print(f"To score with it, set RAYCAP_TREE_LSTM={trained['weights']}")


def show(found: dict[str, Any]) -> None:
    best = min(
        (e for e in found["history"] if e["stage"] == "images"), key=lambda e: e["validation_loss"]
    )
    print(f"Kept epoch {best['epoch']}, with a validation loss of {best['validation_loss']:.3f}")
    if scores := found["scores"]:
        names = ["bleu_4", "cider", "rouge_l", "rouge_1"]
        rows = [
            [s["split"], s["decoding"], s["images"], *(figure(s[n]) for n in names)] for s in scores
        ]
        terminal.table(["split", "decoding", "images", *names], rows, text_columns=2)
        terminal.variety(scores[-1])
