"""The study's commands, and what they print."""

from typing import Any

import raycap
from raycap import plugins
from raycap.ablation.names import NOISE
from raycap.registry import REGISTRIES
from raycap.report import terminal
from raycap.report.tables import Ranged
from raycap.report.wording import (
    caveats,
    effect_with_interval,
    figure,
    percent,
    unsupported_text,
)
from raycap.workflows.study.options import DryRunSpec, RunSpec

CLOSING_WORDS = 5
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
    if plan["problems"]:
        terminal.table(["problem in the inputs", "count"], plan["problems"].items())


def show(found: dict[str, Any]) -> None:
    _results(found["results"])
    _text_checks(found)
    _kept_words(found["categories"])
    if floor := found["noise_floor"]:
        moved = floor["metrics"]
        others = ", ".join(f"{name} {moved[name]:.4f}" for name in moved if name != "changed")
        precision = f" at precision {found['precision']}" if found["precision"] else ""
        print(f"Noise floor{precision}, from one pixel of {floor['n']} images:")
        print(f"  changed {percent(moved['changed'])}, {others}\n")
    for verdict in found["verdicts"]:
        if verdict["n"]:
            size = effect_with_interval(verdict["effect"], verdict["low"], verdict["high"])
            print(f"{verdict['claim']}:\n  {verdict['verdict']}", end=" ")
            print(f"({verdict['measure']} {size}, n = {verdict['n']:,})")
            for note in verdict["notes"]:
                print(f"  {note}")
    images, rows = found["images"], found["rows"]
    groups = ", ".join(
        f"{terminal.printable(name)} {count:,}" for name, count in found["groups"].items()
    )
    print(f"\n{images['total']:,} images ({groups}), {images['failed']:,} failed")
    cut = sum(cell["truncated"] for cell in found["results"] if cell["group"] == "all")
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.items())
    print(f"Rows: {counts}; {cut:,} hit the token limit")
    for caveat in caveats(found):
        terminal.line(caveat)


def _results(results: list[dict[str, Any]]) -> None:
    """By group and ablation, with each one's control in brackets beside it."""
    from raycap.ablation.catalog import control_of

    cells = {(cell["group"], cell["ablation"]): cell for cell in results}
    groups = {group for group, _ in cells}
    present = dict.fromkeys(metric for cell in results for metric in cell["metrics"])
    metrics = [metric for metric in present if metric not in ("bleu_diff", "cider_diff")]

    def mean(cell: dict[str, Any], metric: str) -> str:
        value = cell["metrics"].get(metric, {}).get("mean")
        return percent(value) if metric == "changed" else figure(value)

    names = {ablation for _, ablation in cells}
    controls = {name: control_of(name, names) for name in names}
    rows, has_controls = [], False
    for (group, ablation), cell in cells.items():
        is_beside = any(
            its == ablation and (group, name) in cells for name, its in controls.items()
        )
        if is_beside or (group != "all" and (ablation == NOISE.name or len(groups) == 2)):
            continue
        control = cells.get((group, controls[ablation]))
        has_controls |= control is not None
        means = [mean(cell, m) + (f" ({mean(control, m)})" if control else "") for m in metrics]
        rows.append([group, ablation, f"{cell['n']:,}", percent(cell["area"]), *means])
    if rows:
        terminal.table(
            ["group", "ablation", "n", "area", *metrics], rows[: terminal.MAX_ROWS], text_columns=2
        )
    if len(rows) > terminal.MAX_ROWS:
        print(f"{len(rows) - terminal.MAX_ROWS} more rows are in the report.")
    if has_controls:
        print("In brackets: the control. That of text hides the same area where there is none.")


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
