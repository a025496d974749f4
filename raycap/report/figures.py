"""The report's figures, as SVG."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from raycap.report.contents import Summary, mean_of, metrics_of
from raycap.report.tables import Ranged

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
CONTROL, INK = "#8a8f98", "#1c2430"
WIDTH = 10.5
MAX_ROWS, MAX_PANELS, MAX_LABEL = 24, 10, 40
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
BY = {"group": "group ", "size": "area ", "legibility": ""}
TITLES = {
    "changed": "Captions changed",
    "jaccard": "Jaccard (1 = same words)",
    "logprob_drop": "Log-probability drop, nats",
    "embedding": "Embedding cosine",
}


def figures(summary: Summary) -> dict[str, bytes]:
    """By name. A figure with nothing to show is left out."""
    drawers: dict[str, Callable[[Summary], Figure | None]] = {
        "results": _results,
        "text_effects": _text_effects,
        "histograms": _histograms,
        "agreement": _agreement,
        "priors": _priors,
    }
    drawn = {}
    # The reader's fonts draw the text, so a glyph that matplotlib's own font lacks is no loss.
    with (
        matplotlib.rc_context(STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        for name, draw in drawers.items():
            if figure := draw(summary):
                figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
                drawn[name] = svg.getvalue()
    return drawn


def _label(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_LABEL])


def _is_control(ablation: str) -> bool:
    return ablation == "noise" or ablation.startswith("shifted:")


def _forest(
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


def _overall(summary: Summary) -> list[dict[str, Any]]:
    """The largest ablations over all groups, each control just below what it controls."""
    cells = [cell for cell in summary["results"] if cell["group"] == "all"]
    cells = sorted(cells, key=lambda cell: -cell["n"])[:MAX_ROWS]

    def place(cell: dict[str, Any]) -> tuple[bool, str, bool]:
        name = cell["ablation"]
        return name == "noise", name.replace("shifted:", "text:"), _is_control(name)

    return sorted(cells, key=place)


def _results(summary: Summary) -> Figure | None:
    if not (cells := _overall(summary)):
        return None
    labels = [f"{_label(cell['ablation'])} ({cell['n']:,})" for cell in cells]
    colours = [CONTROL if _is_control(cell["ablation"]) else COLOURS[0] for cell in cells]
    metrics = [metric for metric in metrics_of(cells) if metric in TITLES]
    return _forest(
        labels, colours, {TITLES[m]: [mean_of(c, m) for c in cells] for m in metrics}, False
    )


def _text_effects(summary: Summary) -> Figure | None:
    if not (effects := summary["text_effects"]):
        return None
    first = effects[0]["ablation"]
    cells = [e for e in effects if e["subset"] == "all"]
    cells = (cells + [e for e in effects if e["ablation"] == first and e["subset"] != "all"])[
        :MAX_ROWS
    ]
    subsets = ["" if e["subset"] == "all" else f", {BY[e['by']]}{e['subset']}" for e in cells]
    labels = [
        f"{_label(e['ablation'] + s)} ({e['n']:,})" for e, s in zip(cells, subsets, strict=True)
    ]
    colours = [COLOURS[0 if e["subset"] == "all" else 1 + list(BY).index(e["by"])] for e in cells]
    metrics = [metric for metric in metrics_of(cells) if metric in TITLES][:3]
    panels = {f"{m}, text minus control": [mean_of(e, m) for e in cells] for m in metrics}
    return _forest(labels, colours, panels, True)


def _histograms(summary: Summary) -> Figure | None:
    if not (jaccard := summary["histograms"].get("jaccard")):
        return None
    names = [cell["ablation"] for cell in _overall(summary) if not _is_control(cell["ablation"])]
    if not (names := names[:MAX_PANELS]):
        return None
    columns = min(5, len(names))
    rows = -(-len(names) // columns)
    figure = Figure((WIDTH, 0.3 + 1.7 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, name in zip(grid, names, strict=False):
        control = name.replace("text:", "shifted:", 1)
        for shown, style in (
            (name, {"fill": True, "color": COLOURS[0]}),
            (control, {"color": INK}),
        ):
            counts = jaccard["counts"].get(shown)
            if counts and ("fill" in style or control != name):
                axes.stairs(np.divide(counts, sum(counts)), jaccard["edges"], **style)
        axes.set(title=_label(name), xlabel="Jaccard")
        axes.yaxis.set_major_formatter("{x:.0%}")
    for axes in grid[len(names) :]:
        axes.remove()
    return figure


def _agreement(summary: Summary) -> Figure | None:
    agreement = summary["agreement"]
    if not agreement["pairs"]:
        return None
    figure = Figure((WIDTH, 2.6), layout="constrained")
    gaps = {
        " − ".join(pair["metrics"]): pair["z_difference_histogram"]
        for pair in agreement["pairs"]
        if "jaccard" in pair["metrics"]
    }
    panels = {"Disturbance, z-normalised": agreement["z_histograms"], "Differences in z": gaps}
    for axes, (title, histograms) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for colour, (name, counts) in zip(COLOURS, histograms.items(), strict=False):
            shares = np.divide(counts, max(1, sum(counts)))
            axes.stairs(shares, agreement["z_edges"], color=colour, label=name, linewidth=1.4)
        axes.set_title(title)
        axes.locator_params(axis="y", steps=[1, 2, 5])
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(frameon=False, fontsize=8)
    return figure


def _priors(summary: Summary) -> Figure | None:
    kept = [
        (c["given"], row)
        for c in summary["categories"]
        for k in c["kept"][-1:]
        for row in k["words"]
    ]
    rows = kept or [(row["given"], row) for row in summary["word_priors"]]
    rows = [
        (g, r) for g, r in rows if all(r[k] and r[k]["n"] for k in ("prior", "original", "ablated"))
    ]
    if not rows:
        return None
    figure = Figure((WIDTH, 4), layout="constrained")
    prior = np.array([row["prior"]["rate"] for _, row in rows])
    sides = {"original": "Original captions", "ablated": "After ablation"}
    both = figure.subplots(1, 2, sharey=True)
    for axes, colour, (side, title) in zip(both, COLOURS, sides.items(), strict=False):
        rate, low, high = np.array(
            [[r[side][k] for k in ("rate", "low", "high")] for _, r in rows]
        ).T
        axes.axline((0, 0), slope=1, color=CONTROL, linewidth=0.8, linestyle="--")
        axes.vlines(prior, low, high, colour, alpha=0.2)
        axes.scatter(prior, rate, 16, colour, zorder=3)
        labelled: list[int] = []
        for index in np.argsort(-abs(rate - prior))[:12]:
            if all(
                abs(rate[index] - rate[i]) > 0.05 or abs(prior[index] - prior[i]) > 0.3
                for i in labelled
            ):
                name = _label(f"{rows[index][1]['word']} | {rows[index][0]}")
                axes.annotate(
                    name, (prior[index], rate[index]), (5, 2), textcoords="offset points", size=8
                )
                labelled.append(index)
        axes.set(title=title, xlabel="P(word | given) in the training captions", xlim=(0, 1))
    both[0].set(ylabel="P(word | given) in the model's captions", ylim=(-0.03, 1.05))
    return figure
