"""What all figures share."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from raycap.report.tables import Ranged

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
CONTROL, INK = "#8a8f98", "#1c2430"
WIDTH = 10.5
MAX_LABEL = 40
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "raycap",
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": CONTROL,
}


def saved(draw: Callable[[], Figure | None], kind: str = "svg") -> bytes | None:
    # The reader's fonts draw the text, so a glyph that matplotlib's own font lacks is no loss.
    with (
        matplotlib.rc_context(STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        if (figure := draw()) is None:
            return None
        figure.savefig(file := io.BytesIO(), format=kind, metadata={"Date": None})
    return file.getvalue()


def label(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_LABEL])


def forest(
    labels: Sequence[str], colours: Sequence[str], panels: dict[str, list[Ranged]], zero_line: bool
) -> Figure:
    """One row a label, one panel a metric: a dot for the mean and a line for its interval."""
    figure = Figure((WIDTH, 0.8 + 0.27 * len(labels)), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, means) in zip(all_axes, panels.items(), strict=True):
        value, low, high = np.array([mean[:3] for mean in means], float).T
        axes.hlines(range(len(labels)), low, high, colours, linewidth=2, alpha=0.55)
        axes.scatter(value, range(len(labels)), 22, colours, zorder=3)
        axes.set_title(title)
        axes.grid(axis="x", color="#e6e8eb")
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=4)
        if means[0].is_share:
            axes.xaxis.set_major_formatter("{x:.0%}")
        if zero_line:
            axes.axvline(0, color=INK, linewidth=0.8)
    all_axes[0].set_yticks(range(len(labels)), labels)
    all_axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure
