"""The report's tables, from summary.json."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from raycap.report.tables import PValue, Ranged, Table
from raycap.schema import metric_columns
from raycap.workflows.study.analysis.hypothesis import JACCARD_LOST

Summary = dict[str, Any]
share = Ranged.from_share
BLIND_NAMES = {
    "original": "the model, on the image",
    "word_statistics": "one word and word statistics",
    "blank_image": "the model, on a black image",
}
# In a comparison, each metric is turned so that more means a greater change of the caption.
DISTURBANCES = {
    "changed": "captions changed",
    "jaccard": "Jaccard lost",
    "embedding": "embedding lost",
    "tree_lstm": "tree_lstm lost",
}
PERFECT = {"jaccard": 1, "embedding": 1, "tree_lstm": 5}


def tables(summary: Summary, record: dict[str, Any]) -> list[Table]:
    return [
        *_verdicts(summary),
        *_slices(summary),
        *_effects(summary),
        *_language(summary),
        *_provenance(summary, record),
    ]


def metrics_of(cells: list[dict[str, Any]]) -> list[str]:
    present = dict.fromkeys(metric for cell in cells for metric in cell["metrics"])
    return [metric for metric in metric_columns(present) if metric in present]


def mean_of(cell: dict[str, Any], metric: str) -> Ranged:
    found = cell["metrics"].get(metric, {})
    return Ranged(found.get("mean"), found.get("low"), found.get("high"), metric == "changed")


def disturbance_of(cell: dict[str, Any], metric: str) -> Ranged:
    """Of a cell of `results`, or of `text_effects`, which holds differences from a control."""
    mean = mean_of(cell, metric)
    if metric not in PERFECT:
        return mean
    start = 0 if "control" in cell else PERFECT[metric]
    value, high, low = (None if v is None else start - v for v in (mean.value, mean.low, mean.high))
    return Ranged(value, low, high)


def _verdict_row(verdict: dict[str, Any]) -> list[Any]:
    effect = Ranged(verdict["effect"], verdict["low"], verdict["high"])
    return [
        verdict["verdict"],
        verdict["n"],
        effect,
        PValue.of(verdict["p_adjusted"]),
        verdict["measure"],
    ]


def _verdicts(summary: Summary) -> Iterator[Table]:
    headings = ["verdict", "n", "effect", "p (Holm)", "measure"]
    rows = [[v["claim"], *_verdict_row(v)] for v in summary["verdicts"]]
    yield Table("verdicts", ["claim", *headings], rows)
    rows = [
        [v["name"], *_verdict_row(v), Ranged.from_estimate(v["jaccard"])]
        for v in summary["text_verdicts"]
    ]
    yield Table("text_verdicts", ["ablation", *headings, JACCARD_LOST], rows)
    sides = [(rate, side) for rate in ("mentioned", "believed") for side in ("word", "scrambled")]
    rows = [
        [cell["ablation"], cell["n"], cell["left_out"]]
        + [share(cell[rate][side]) for rate, side in sides]
        + [Ranged.from_estimate(cell["target_lift"])]
        for cell in summary["written_words"]
    ]
    headings = ["says the word", "says it, scrambled", "names it as a thing", "names it, scrambled"]
    yield Table(
        "written_words", ["ablation", "n", "left out", *headings, "extra target_lift"], rows
    )
    rows = [
        [cell["ablation"], side, cell["n"]]
        + [Ranged(cell[name][side], is_share=True) for name in ("area", "edge_density")]
        + [cell["pixel_change"][side], share(cell["still_said"][side])]
        for cell in summary["text_controls"]
        for side in ("text", "control")
    ]
    headings = ["n", "area", "edges", "pixel change", "still says the text's words"]
    yield Table("text_controls", ["ablation", "hidden", *headings], rows)


def slices_table(sliced: dict[str, Any]) -> Table:
    between = {test["name"]: test["p_adjusted"] for test in sliced["verdict_tests"]}
    rows = [
        [v["name"], one["value"], *_verdict_row(v)[:3], PValue.of(between.get(v["name"]))]
        for one in sliced["slices"]
        for v in one["verdicts"]
    ]
    claims = list(dict.fromkeys(row[0] for row in rows))
    headings = ["claim", sliced["column"], "verdict", "n", "effect", "p, slices differ"]
    return Table("slices", headings, sorted(rows, key=lambda row: claims.index(row[0])))


def _slices(summary: Summary) -> Iterator[Table]:
    for number, sliced in enumerate(summary["slices"], 1):
        yield replace(slices_table(sliced), name=f"slices_{number}")
        between = {(t["name"], t["measure"]): t["p_adjusted"] for t in sliced["result_tests"]}
        rows = [
            [
                cell["ablation"],
                metric,
                one["value"],
                cell["n"],
                mean_of(cell, metric),
                PValue.of(between.get((cell["ablation"], metric))),
            ]
            for one in sliced["slices"]
            for cell in one["results"]
            for metric in cell["metrics"]
            if cell["group"] == "all"
        ]
        headings = ["ablation", "metric", sliced["column"], "n", "mean", "p, slices differ"]
        yield Table(f"sliced_results_{number}", headings, sorted(rows, key=lambda row: row[:3]))


def _effects(summary: Summary) -> Iterator[Table]:
    metrics = metrics_of(summary["results"])
    headings = ["group", "ablation", "n", "area", *metrics]
    rows = [
        [cell["group"], cell["ablation"], cell["n"], Ranged(cell["area"], is_share=True)]
        + [mean_of(cell, metric) for metric in metrics]
        for cell in summary["results"]
    ]
    if readable := summary["readability"]:
        headings.append("still readable")
        for row, cell in zip(rows, summary["results"], strict=True):
            row.append(share(readable.get(cell["ablation"]) if cell["group"] == "all" else None))
    yield Table("results", headings, rows)
    metrics = metrics_of(summary["text_effects"])
    yield Table(
        "text_effects",
        ["ablation", "by", "subset", "n", "area", *(DISTURBANCES.get(m, m) for m in metrics)],
        [
            [cell["ablation"], cell["by"], cell["subset"], cell["n"]]
            + [Ranged(cell["area"], is_share=True)]
            + [disturbance_of(cell, metric) for metric in metrics]
            for cell in summary["text_effects"]
        ],
    )
    yield Table(
        "words_in_prompt",
        ["group", "n", "CIDEr-D gained", "text mentioned, without", "with", "gain in mentions"],
        [
            [
                cell["group"],
                cell["n"],
                Ranged.from_estimate(cell["cider_change"]),
                *(Ranged(cell[f"mentions_{side}"], is_share=True) for side in ("without", "with")),
                Ranged.from_estimate(cell["mentions_change"], is_share=True),
            ]
            for cell in summary["words_in_prompt"]
        ],
    )
    floor = summary["noise_floor"] or {"metrics": {}}
    rows = [[metric, f"{value:.5f}", floor["n"]] for metric, value in floor["metrics"].items()]
    yield Table("noise_floor", ["metric", "mean absolute change", "images"], rows)
    yield Table(
        "agreement",
        ["metric", "with", "pairs", "Pearson", "Spearman", "mean gap in z"],
        [
            [*p["metrics"], p["n"], p["pearson"], p["spearman"], p["mean_absolute_z_difference"]]
            for p in summary["agreement"]["pairs"]
        ],
    )


def _language(summary: Summary) -> Iterator[Table]:
    rates = ["prior", "original", "ablated"]
    yield Table(
        "word_priors",
        ["given", "word", *rates],
        [
            [r["given"], r["word"], *(share(r[rate]) for rate in rates)]
            for r in summary["word_priors"]
        ],
    )
    categories = sorted(summary["categories"], key=lambda category: -category["images"])
    kept = [(category["given"], found) for category in categories for found in category["kept"]]
    rates += ["original_overall", "ablated_overall"]
    yield Table(
        "kept_words",
        ["ablation", "given", "word", *rates[:3], "original, all images", "ablated, all images"],
        [
            [found["ablation"], given, row["word"], *(share(row[rate]) for rate in rates)]
            for given, found in kept
            for row in found["words"]
        ],
    )
    counts = [
        (k, side) for k in ("distinct_captions", "vocabulary") for side in ("original", "ablated")
    ]
    yield Table(
        "variety",
        [
            "ablation",
            "images",
            "distinct captions before",
            "after",
            "vocabulary before",
            "and after",
        ],
        [[f["ablation"], f["images"], *(f[kind][side] for kind, side in counts)] for _, f in kept],
    )
    named = ["named_before", "named_after", "still_named"]
    yield Table(
        "hidden_objects",
        ["ablation", "named before", "named after", "still named, of those before"],
        [[f["ablation"], *(share(f[n]) for n in named)] for c in categories for f in c["hidden"]],
    )
    conditions = ["cue_kept", "cue_hidden", "really_there"]
    yield Table(
        "false_pairs",
        [
            "cue",
            "absent companion",
            "prior",
            "named, cue kept",
            "named, cue hidden",
            "named when there",
        ],
        [
            [
                p["cue"],
                p["companion"],
                Ranged(p["prior"], is_share=True),
                *(share(p[c]) for c in conditions),
            ]
            for p in summary["false_pairs"]
        ],
    )
    chair = (summary["chair"] or {}).get("captions", {})
    rows = [[name, share(s["per_sentence"]), share(s["per_mention"])] for name, s in chair.items()]
    yield Table("chair", ["captions", "per sentence", "per mention"], rows)
    blind, scores = (
        (summary["blind_baseline"] or {}).get("captions", {}),
        ["bleu_4", "rouge_l", "cider"],
    )
    rows = [[BLIND_NAMES[name], *(s[k] for k in scores), s["example"]] for name, s in blind.items()]
    yield Table("blind_baseline", ["captions from", *scores, "example"], rows)


def _provenance(summary: Summary, record: dict[str, Any]) -> Iterator[Table]:
    yield Table(
        "errors_and_skips",
        ["status", "ablation", "reason", "rows", "examples"],
        [
            [p["status"], p["ablation"], p["reason"], p["rows"], ", ".join(p["examples"])]
            for p in summary["errors_and_skips"]
        ],
    )
    yield Table("input_problems", ["problem", "count"], list(summary["input_problems"].items()))
    yield Table.of_settings(record)
