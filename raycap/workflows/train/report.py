"""A training's loss plot and report."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from raycap.report.drawing import COLOURS, CONTROL, saved
from raycap.report.page import render
from raycap.report.pictures import picture
from raycap.report.tables import Table
from raycap.report.wording import openings_text

SCORES = ["bleu_4", "cider", "rouge_l", "rouge_1", "distinct_captions", "vocabulary"]
LINES = [
    ("text", "train_loss", "text alone", CONTROL),
    ("images", "train_loss", "training (with dropout and label smoothing)", COLOURS[0]),
    ("images", "validation_loss", "validation", COLOURS[1]),
]


def loss_plot(history: Sequence[dict[str, Any]]) -> bytes:
    def draw() -> Figure:
        axes = (figure := Figure((9, 3.2), layout="constrained")).subplots()
        for stage, loss, name, colour in LINES:
            if points := [(e["epoch"], e[loss]) for e in history if e["stage"] == stage]:
                axes.plot(*zip(*points, strict=True), "o-", color=colour, label=name)
        axes.set(xlabel="epoch", ylabel="nats a word")
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)
        return figure

    return saved(draw) or b""


def training_page(summary: dict[str, Any], record: dict[str, Any], plot: bytes) -> bytes:
    columns = ["split", "decoding", "images", *SCORES]
    rows = [[*(s[c] for c in columns), openings_text(s["openings"])] for s in summary["scores"]]
    tables = [
        Table("scores", [*(c.replace("_c", " c") for c in columns), "commonest openings"], rows),
        Table("input_problems", ["left out", "count"], list(summary["input_problems"].items())),
        Table.of_settings(record),
    ]
    images = record["spec"]["images"]
    return render(
        __package__,
        "training.html",
        title=record["spec"]["out"].rpartition("/")[2],
        counts=summary.get("images") or summary["regions"],
        summary=summary,
        tables=tables,
        figures={"loss": plot},
        examples=[e | {"picture": picture(images, e["file_name"])} for e in summary["examples"]],
    )
