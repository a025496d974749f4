"""The study's commands, and what they print."""

from datetime import timedelta
from typing import Any

import raycap
from raycap import plugins
from raycap.registry import REGISTRIES
from raycap.report import terminal
from raycap.report.tables import Ranged
from raycap.report.wording import (
    caveats,
    effect_with_interval,
    percent,
    unsupported_text,
)
from raycap.workflows.study.options import DryRunSpec, RunSpec

CLOSING_WORDS = 5
SHOWN_METRICS = ("changed", "jaccard", "token_shift")
RATES = ("prior", "original", "ablated")


def run(given: dict[str, Any], as_json: bool) -> None:
    if given.pop("dry_run", False):
        terminal.call("dry_run", DryRunSpec(**given), _overview, as_json)
    else:
        terminal.call("run", RunSpec(**given), show, as_json)


def parts(given: dict[str, Any], as_json: bool) -> None:
    for name in dir(raycap):
        if name.startswith("register_"):
            getattr(raycap, name)  # its module holds the registry
    with plugins.loaded(given.get("plugins", ())):
        found = {kind: list(registry.parts) for kind, registry in sorted(REGISTRIES.items())}
    rows = [[kind, ", ".join(names)] for kind, names in found.items()]
    terminal.result(found, lambda _: terminal.table(["kind", "names"], rows, 2), as_json)


def evaluation(scores: dict[str, Any]) -> None:
    rows = [(name, f"{value:.6f}") for name, value in scores.items() if isinstance(value, float)]
    terminal.table(["metric", "score"], rows)
    for reason in unsupported_text(scores):
        print(reason)
    print(f"{scores['images']:,} images; {scores['without_references']:,} more had no references")
    terminal.variety(scores)
    print(scores["signature"])


def _overview(plan: dict[str, Any]) -> None:
    terminal.table(["group", "images"], [*plan["groups"].items(), ("total", plan["images"])])
    variants = plan["variants"]
    terminal.table(["ablation", "variants"], [*variants.items(), ("total", sum(variants.values()))])
    if kinds := plan["to_annotate"]:
        print(
            f"A model will label the {' and '.join(kinds)} first; those variants are not counted."
        )
    elif plan["images_without_ablation"]:
        print(f"No ablation applies to {plan['images_without_ablation']} images.")
    at_most = "at most " if plan["until_decided"] else ""
    time = "The time is known once this model has run here."
    if plan["seconds"] is not None:
        time = f"That is about {timedelta(seconds=plan['seconds'])}, as it last ran here."
    print(f"Captions to make: {at_most}{plan['captions']:,}. {time}\n")
    if plan["problems"]:
        terminal.table(["problem in the inputs", "count"], plan["problems"].items())


def show(found: dict[str, Any]) -> None:
    # Not at the top, where pandas would hold up every usage error.
    from raycap.workflows.study.report.contents import slices_table

    for sentence in found["answer"]:
        terminal.line(sentence)
    print()
    _verdicts(found["verdicts"])
    for sliced in found["slices"]:
        terminal.report_table(slices_table(sliced))
    _differences(found)
    _text_checks(found)
    _kept_words(found["categories"])
    if floor := found["noise_floor"]:
        changed = percent(floor["metrics"]["changed"])
        print(f"One changed pixel alters {changed} of {floor['n']:,} captions: the noise floor.")
    images, rows = found["images"], found["rows"]
    groups = ", ".join(
        f"{terminal.printable(name)} {count:,}" for name, count in found["groups"].items()
    )
    print(f"{images['total']:,} images ({groups}), {images['failed']:,} failed")
    cut = sum(cell["truncated"] for cell in found["results"] if cell["group"] == "all")
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.items())
    print(f"Rows: {counts}; {cut:,} hit the token limit")
    for caveat in caveats(found):
        terminal.line(caveat)


def _verdicts(verdicts: list[dict[str, Any]]) -> None:
    rows = []
    for verdict in (verdict for verdict in verdicts if verdict["n"]):
        said = verdict["verdict"]
        if needed := verdict["images_needed"]:
            said += f" (needs about {needed:,})"
        size = effect_with_interval(verdict["effect"], verdict["low"], verdict["high"])
        rows.append([verdict["name"], said, verdict["measure"], f"{verdict['n']:,}", size])
    if rows:
        terminal.table(["claim", "verdict", "measure", "images", "effect [95%]"], rows, 3)


def _differences(found: dict[str, Any]) -> None:
    """Each ablation less its control, or by itself where it has none."""
    from raycap.ablation.catalog import is_control
    from raycap.workflows.study.report.contents import DISTURBANCES, disturbance_of

    paired = {e["ablation"]: e for e in found["text_effects"] if e["subset"] == "all"}
    alone = [c for c in found["results"] if c["group"] == "all" and not is_control(c["ablation"])]
    cells = [paired.get(cell["ablation"], cell) for cell in alone]
    metrics = [m for m in SHOWN_METRICS if any(m in cell["metrics"] for cell in cells)]
    rows = [
        [cell["ablation"], cell.get("control", "the original"), f"{cell['n']:,}"]
        + [ranged(disturbance_of(cell, metric)) for metric in metrics]
        for cell in cells
    ]
    if rows:
        headings = ["ablation", "against", "images", *(DISTURBANCES.get(m, m) for m in metrics)]
        terminal.table(headings, rows[: terminal.MAX_ROWS], text_columns=2)
    if len(rows) > terminal.MAX_ROWS:
        print(f"{len(rows) - terminal.MAX_ROWS} more rows are in the report.")


def ranged(found: Ranged) -> str:
    return " ".join(found.parts()).strip()


def _text_checks(found: dict[str, Any]) -> None:
    if readable := found.get("readability"):
        rows = [[name, ranged(Ranged.from_share(share))] for name, share in readable.items()]
        terminal.table(["ablation", "words still readable"], rows)
    if cells := found.get("words_in_prompt"):
        rows = [
            [
                cell["group"],
                cell["n"],
                ranged(Ranged.from_estimate(cell["cider_change"])),
                ranged(Ranged.from_estimate(cell["mentions_change"], is_share=True)),
            ]
            for cell in cells
        ]
        terminal.table(["words in the prompt", "n", "CIDEr-D gained", "gain in mentions"], rows)


def _kept_words(categories: list[dict[str, Any]]) -> None:
    rows = [
        [kept["ablation"], f"{row['word']} | {category['given']}"]
        + [ranged(Ranged.from_share(row[rate])) for rate in RATES]
        for category in sorted(categories, key=lambda category: -category["images"])
        for kept in category["kept"]
        for row in kept["words"][:CLOSING_WORDS]
    ]
    if rows:
        terminal.table(
            ["ablation", "P(word | given)", *RATES], rows[: terminal.MAX_ROWS // 3], text_columns=2
        )
