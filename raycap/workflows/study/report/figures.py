"""The report's figures, as SVG."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raycap.ablation.catalog import control_of, is_control
from raycap.ablation.names import NOISE
from raycap.report.drawing import COLOURS, CONTROL, INK, WIDTH, forest, label, saved
from raycap.stats import MIN_IMAGES
from raycap.workflows.study.report.contents import (
    DISTURBANCES,
    Summary,
    disturbance_of,
    mean_of,
    metrics_of,
)

MAX_ROWS, MAX_PANELS = 24, 10
BY = {"group": "group ", "size": "area ", "legibility": ""}
TITLES = {
    "changed": "Captions changed",
    "jaccard": "Jaccard (1 = same words)",
    "logprob_drop": "Log-probability drop, nats",
    "token_shift": "Token shift, nats",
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
    drawn = {name: saved(partial(draw, summary)) for name, draw in drawers.items()}
    return {name: svg for name, svg in drawn.items() if svg}


def figure_notes(summary: Summary) -> dict[str, str]:
    """By figure, which intervals it has, and what it leaves out."""

    def intervals(cells: list[dict[str, Any]], kind: str) -> str:
        has = [cell["n"] >= MIN_IMAGES for cell in cells]
        few = f"Means of under {MIN_IMAGES} images have no bootstrap interval. "
        return (f"Lines are 95% {kind}. " if any(has) else "") + ("" if all(has) else few)

    def shown(count: int, total: int) -> str:
        return f"It shows {count} of {total:,}; the table has more." if total > count else ""

    overall = [cell for cell in summary["results"] if cell["group"] == "all"]
    edits = sum(not is_control(cell["ablation"]) for cell in overall)
    panels = min(MAX_PANELS, sum(not is_control(cell["ablation"]) for cell in _overall(summary)))
    effects = _effect_cells(summary)
    wilson = "Shares with few changed or unchanged captions have Wilson intervals. "
    return {
        "results": intervals(_overall(summary), "bootstrap intervals")
        + wilson
        + shown(MAX_ROWS, len(overall)),
        "text_effects": intervals(effects, "bootstrap intervals")
        + "Where few pairs differ in whether they changed, the interval is Bonett and Price's. "
        + shown(len(effects), len(summary["text_effects"])),
        "histograms": shown(panels, edits),
    }


def _effect_cells(summary: Summary) -> list[dict[str, Any]]:
    """Each ablation as a whole, and the subsets of the one that carries the claims about text."""
    effects, first = summary["text_effects"], [v["name"] for v in summary["text_verdicts"][:1]]
    subsets = [e for e in effects if e["ablation"] in first and e["subset"] != "all"]
    return [*(e for e in effects if e["subset"] == "all"), *subsets][:MAX_ROWS]


def _overall(summary: Summary) -> list[dict[str, Any]]:
    """The largest ablations over all groups, each control just below what it controls."""
    cells = [cell for cell in summary["results"] if cell["group"] == "all"]
    cells = sorted(cells, key=lambda cell: -cell["n"])[:MAX_ROWS]

    names = {cell["ablation"] for cell in cells}
    controlled = {control_of(name, names): name for name in names}

    def place(cell: dict[str, Any]) -> tuple[bool, str, bool]:
        name = cell["ablation"]
        return name == NOISE.name, controlled.get(name, name), is_control(name)

    return sorted(cells, key=place)


def _results(summary: Summary) -> Figure | None:
    if not (cells := _overall(summary)):
        return None
    labels = [f"{label(cell['ablation'])} ({cell['n']:,})" for cell in cells]
    colours = [CONTROL if is_control(cell["ablation"]) else COLOURS[0] for cell in cells]
    metrics = [metric for metric in metrics_of(cells) if metric in TITLES]
    return forest(
        labels, colours, {TITLES[m]: [mean_of(c, m) for c in cells] for m in metrics}, False
    )


def _text_effects(summary: Summary) -> Figure | None:
    if not (cells := _effect_cells(summary)):
        return None
    subsets = ["" if e["subset"] == "all" else f", {BY[e['by']]}{e['subset']}" for e in cells]
    labels = [
        f"{label(e['ablation'] + s)} ({e['n']:,})" for e, s in zip(cells, subsets, strict=True)
    ]
    colours = [COLOURS[0 if e["subset"] == "all" else 1 + list(BY).index(e["by"])] for e in cells]
    metrics = [metric for metric in metrics_of(cells) if metric in TITLES]
    panels = {
        f"Extra {DISTURBANCES.get(m, m)}": [disturbance_of(e, m) for e in cells] for m in metrics
    }
    return forest(labels, colours, panels, True)


def _histograms(summary: Summary) -> Figure | None:
    if not (jaccard := summary["histograms"].get("jaccard")):
        return None
    names = [cell["ablation"] for cell in _overall(summary) if not is_control(cell["ablation"])]
    if not (names := names[:MAX_PANELS]):
        return None
    columns = min(5, len(names))
    rows = -(-len(names) // columns)
    figure = Figure((WIDTH, 0.3 + 1.7 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, name in zip(grid, names, strict=False):
        for shown, style in (
            (name, {"fill": True, "color": COLOURS[0]}),
            (control_of(name, jaccard["counts"]), {"color": INK}),
        ):
            if counts := jaccard["counts"].get(shown):
                axes.stairs(np.divide(counts, sum(counts)), jaccard["edges"], **style)
        axes.set(title=label(name), xlabel="Jaccard")
        axes.yaxis.set_major_formatter("{x:.0%}")
    for axes in grid[len(names) :]:
        axes.remove()
    return figure


def _agreement(summary: Summary) -> Figure | None:
    agreement = summary["agreement"]
    if not agreement["pairs"]:
        return None
    figure = Figure((WIDTH, 2.6), layout="constrained")
    varying = list(agreement["z_histograms"])
    reference = "jaccard" if "jaccard" in varying else varying[0]
    gaps = {
        " − ".join(pair["metrics"]): pair["z_difference_histogram"]
        for pair in agreement["pairs"]
        if reference in pair["metrics"]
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
                name = label(f"{rows[index][1]['word']} | {rows[index][0]}")
                axes.annotate(
                    name, (prior[index], rate[index]), (5, 2), textcoords="offset points", size=8
                )
                labelled.append(index)
        axes.set(title=title, xlabel="P(word | given) in the training captions", xlim=(0, 1))
    both[0].set(ylabel="P(word | given) in the model's captions", ylim=(-0.03, 1.05))
    return figure
