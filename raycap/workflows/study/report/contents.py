"""The report's tables, from summary.json."""

from collections.abc import Iterator
from typing import Any

from raycap.report.tables import Ranged, Table
from raycap.schema import metric_columns

Summary = dict[str, Any]
share = Ranged.from_share
BLIND_NAMES = {
    "original": "the model, on the image",
    "word_statistics": "one word and word statistics",
    "blank_image": "the model, on a black image",
}


def tables(summary: Summary, record: dict[str, Any]) -> list[Table]:
    return [*_effects(summary), *_language(summary), *_provenance(summary, record)]


def metrics_of(cells: list[dict[str, Any]]) -> list[str]:
    present = dict.fromkeys(metric for cell in cells for metric in cell["metrics"])
    return [metric for metric in metric_columns(present) if metric in present]


def mean_of(cell: dict[str, Any], metric: str) -> Ranged:
    found = cell["metrics"].get(metric, {})
    return Ranged(found.get("mean"), found.get("low"), found.get("high"), metric == "changed")


def _effects(summary: Summary) -> Iterator[Table]:
    yield Table(
        "verdicts",
        ["claim", "verdict", "n", "effect", "p (Holm)"],
        [
            [
                v["claim"],
                v["verdict"],
                v["n"],
                Ranged(v["effect"], v["low"], v["high"]),
                v["p_adjusted"],
            ]
            for v in summary["verdicts"]
        ],
    )
    for name, labels in (
        ("results", ["group", "ablation"]),
        ("text_effects", ["ablation", "by", "subset"]),
    ):
        metrics = metrics_of(summary[name])
        headings = [*labels, "n", "area", *metrics]
        rows = [
            [*(cell[label] for label in labels), cell["n"], Ranged(cell["area"], is_share=True)]
            + [mean_of(cell, metric) for metric in metrics]
            for cell in summary[name]
        ]
        if name == "results" and (readable := summary["readability"]):
            headings.append("still readable")
            for row, cell in zip(rows, summary[name], strict=True):
                row.append(
                    share(readable.get(cell["ablation"]) if cell["group"] == "all" else None)
                )
        yield Table(name, headings, rows)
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
