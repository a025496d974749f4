"""A nightly evaluation's index.html."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from raycap.report.drawing import COLOURS, CONTROL, WIDTH, label, saved
from raycap.report.page import render
from raycap.workflows.regression.history import GOOD, Night
from raycap.workflows.regression.report.verdict_table import night_notes

PLOTTED_NIGHTS, LISTED_NIGHTS, COLUMNS = 120, 400, 4


def trend_page(name: str, nights: Sequence[Night], anchor: str | None) -> bytes:
    svg = saved(lambda: _trends(nights, anchor))
    return render(
        __package__,
        "trend.html",
        title=name,
        nights=nights[::-1][:LISTED_NIGHTS],
        anchor=anchor,
        notes_of=night_notes,
        figures={"trends": svg} if svg else {},
    )


def _trends(nights: Sequence[Night], anchor: str | None) -> Figure | None:
    shown = [night for night in nights if night["values"]][-PLOTTED_NIGHTS:]
    if not (metrics := list(dict.fromkeys(m for night in shown[::-1] for m in night["values"]))):
        return None
    anchored: dict[str, float] = next(
        (night["values"] for night in nights if night["name"] == anchor), {}
    )
    rows = math.ceil(len(metrics) / COLUMNS)
    figure = Figure((WIDTH, 1.7 * rows), layout="constrained")
    ends = sorted({0, len(shown) - 1})
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, COLUMNS, place, title=label(metric))
        values = [night["values"].get(metric, math.nan) for night in shown]
        colours = [COLOURS[night["verdict"] not in GOOD] for night in shown]
        axes.plot(values, color=CONTROL, linewidth=1)
        axes.scatter(range(len(shown)), values, 16, colours, zorder=3)
        if metric in anchored:
            axes.axhline(anchored[metric], color=CONTROL, linestyle=":")
        axes.set_xticks(ends, [shown[end]["name"][5:] for end in ends])
    return figure
