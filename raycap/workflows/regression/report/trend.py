"""A nightly evaluation's index.html."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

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


def _model_changes(nights: Sequence[Night]) -> list[int]:
    known = [(n, night["model"]["revision"]) for n, night in enumerate(nights) if night["model"]]
    declared = {n for (_, before), (n, now) in pairwise(known) if now != before}
    return [n for n, night in enumerate(nights) if n in declared or night.get("model_changed")]


def _has_tripped(metric: str, night: Night) -> bool:
    """A history holds its gates only as the reasons that they gave."""
    return any(re.search(f"run, {re.escape(metric)} (fell|rose)", why) for why in night["reasons"])


def _trends(nights: Sequence[Night], anchor: str | None) -> Figure | None:
    shown = nights[-PLOTTED_NIGHTS:]
    if not (metrics := list(dict.fromkeys(m for night in shown[::-1] for m in night["values"]))):
        return None
    anchored: dict[str, float] = next(
        (night["values"] for night in nights if night["name"] == anchor), {}
    )
    rows = math.ceil(len(metrics) / COLUMNS)
    figure = Figure((WIDTH, 1.7 * rows), layout="constrained")
    ends = sorted({0, len(shown) - 1})
    changes = [n - 0.5 for n in _model_changes(shown)]
    failed = [n for n, night in enumerate(shown) if night["verdict"] == "failed"]
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, COLUMNS, place, title=label(metric))
        values = [night["values"].get(metric, math.nan) for night in shown]
        colours = [COLOURS[night["verdict"] not in GOOD] for night in shown]
        axes.plot(values, color=CONTROL, linewidth=1)
        axes.scatter(range(len(shown)), values, 16, colours, zorder=3)
        tripped = [n for n, night in enumerate(shown) if _has_tripped(metric, night)]
        axes.scatter(tripped, [values[n] for n in tripped], 110, "none", edgecolors=COLOURS[1])
        # These two are placed by the axes' height, and not by value.
        along = axes.get_xaxis_transform()
        axes.vlines(changes, 0, 1, COLOURS[2], "dashed", linewidth=1, transform=along)
        axes.plot(failed, [0.06] * len(failed), "x", color=COLOURS[1], transform=along)
        axes.set_xlim(-0.5, len(shown) - 0.5)
        if metric in anchored:
            axes.axhline(anchored[metric], color=CONTROL, linestyle=":")
        axes.set_xticks(ends, [shown[end]["name"][5:] for end in ends])
    return figure
