"""Results on stdout."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from raycap.errors import TooManyFailures
from raycap.report import tables
from raycap.report.tables import Ranged
from raycap.report.verdict_table import NOT_APPLICABLE, Section, shown_columns
from raycap.report.wording import (
    caveats,
    effect_with_interval,
    figure,
    gate_text,
    openings_text,
    percent,
    with_interval,
)
from raycap.schema import TRIPPED

CLOSING_ROWS, CLOSING_WORDS = 60, 5
SHOWN_BY_ABLATION = ("jaccard@", "text_effect@", "changed@noise")
RATES = ("prior", "original", "ablated")


def as_json(document: Any) -> None:
    print(json.dumps(document, indent=1))


def _plain(text: str) -> str:
    """A name from a file must not be able to send commands to the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if index < text_columns else "right")
    for row in rows:
        grid.add_row(*(_plain(str(cell)) for cell in row))
    # Wide enough for any table, because a number that is cut or folded is misread.
    Console(markup=False, emoji=False, highlight=False, width=400).print(grid)
    print()


def report_table(found: tables.Table) -> None:
    if rows := [[" ".join(tables.cell_parts(cell)).strip() for cell in row] for row in found.rows]:
        table(found.headings, rows, found.is_text.index(False) if False in found.is_text else 99)


def overview(plan: dict[str, Any], in_json: bool) -> None:
    if in_json:
        return as_json(plan)
    table(["group", "images"], [*plan["groups"].items(), ("total", plan["images"])])
    variants = plan["variants"]
    table(["ablation", "variants"], [*variants.items(), ("total", sum(variants.values()))])
    if kinds := plan["to_annotate"]:
        print(
            f"A model will label the {' and '.join(kinds)} first; those variants are not counted."
        )
    elif plan["images_without_ablation"]:
        print(f"No ablation applies to {plan['images_without_ablation']} images.")
    if plan["problems"]:
        table(["problem in the inputs", "count"], plan["problems"].items())
    return None


def companions(found: list[dict[str, Any]], given: str | None) -> None:
    if not found:
        print("No word is frequent enough to list.")
        return
    headings = ["word", "captions", f"P(word | {_plain(given)})" if given else "P(word)"]
    rows = [
        [w["word"], f"{w['count']:,}", with_interval(w["probability"], w["low"], w["high"])]
        + [figure(w["pmi"], 2)] * bool(given)
        for w in found
    ]
    table(headings + ["PMI"] * bool(given), rows)
    print(f"Of {found[0]['captions']:,} captions{f' that say {given!r}' if given else ''}.")


def summary(found: dict[str, Any]) -> None:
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
    groups = ", ".join(f"{_plain(name)} {count:,}" for name, count in found["groups"].items())
    print(f"\n{images['total']:,} images ({groups}), {images['failed']:,} failed")
    cut = sum(cell["truncated"] for cell in found["results"] if cell["group"] == "all")
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.items())
    print(f"Rows: {counts}; {cut:,} hit the token limit")
    for caveat in caveats(found):
        line(caveat)


def job_result(
    work: Callable[[], Any],
    show: Callable[[dict[str, Any]], None],
    in_json: bool,
    page: bool = True,
) -> None:
    """Also shows what a job with too many failures did make."""
    try:
        found = (result := work()).summary
    except TooManyFailures as failure:
        (as_json if in_json else show)(failure.summary)
        raise
    (as_json if in_json else show)(found)
    if page and not in_json:
        print(f"Report: {result.report}")


def errors(found: dict[str, Any], unit: str) -> None:
    print(f"{found['rows']['ok']:,} {unit} done, {found['rows']['error']:,} failed")
    for reason, count in found["errors"].items():
        print(f"  {count:,}: {_plain(reason)}")


def variety(found: dict[str, Any]) -> None:
    print(f"{found['distinct_captions']:,} distinct captions, {found['vocabulary']:,} words used")
    print(f"Commonest openings: {_plain(openings_text(found['openings']))}")


def line(text: str) -> None:
    print(_plain(text))


def checks(section: Section) -> None:
    if section.title:
        line(f"{section.title}:")
    rows = [row for row in section.rows if row.state != NOT_APPLICABLE]
    # Why a check tripped is the command's last line.
    rows = [row._replace(state="TRIPPED", note="") if row.state == TRIPPED else row for row in rows]
    headings, cells = shown_columns(rows)
    table(headings, cells, text_columns=len(headings))
    for row in section.rows:
        if row.state == NOT_APPLICABLE:
            print(f"No {row.name} gate: {row.note}.")
    if section.footer:
        print(section.footer, end="\n\n")


def ungated_measures(found: dict[str, Any]) -> None:
    rows = [
        [
            m["name"],
            f"{m['n']:,}",
            figure(m["base"]),
            figure(m["new"]),
            effect_with_interval(m["difference"], m["low"], m["high"]),
        ]
        for m in found["measures"]
        if ("@" not in m["name"] or m["name"].startswith(SHOWN_BY_ABLATION))
        and not gate_text(found, m["name"])
    ]
    table(["metric", "n", "base", "new", "new - base"], rows[:CLOSING_ROWS])


def _results(results: list[dict[str, Any]]) -> None:
    """By group and ablation, with each text fill's control in brackets beside it."""
    cells = {(cell["group"], cell["ablation"]): cell for cell in results}
    groups = {group for group, _ in cells}
    metrics = [m for m in ("changed", "jaccard", "logprob_drop", "embedding", "tree_lstm")
               if any(m in cell["metrics"] for cell in results)]  # fmt: skip

    def mean(cell: dict[str, Any], metric: str) -> str:
        value = cell["metrics"].get(metric, {}).get("mean")
        return percent(value) if metric == "changed" else figure(value)

    rows, has_controls = [], False
    for (group, ablation), cell in cells.items():
        region, _, fill = ablation.partition(":")
        if (region == "shifted" and (group, f"text:{fill}") in cells) or (
            group != "all" and (ablation == "noise" or len(groups) == 2)
        ):
            continue
        control = cells.get((group, f"shifted:{fill}")) if region == "text" else None
        has_controls |= control is not None
        means = [mean(cell, m) + (f" ({mean(control, m)})" if control else "") for m in metrics]
        rows.append([group, ablation, f"{cell['n']:,}", percent(cell["area"]), *means])
    if rows:
        table(["group", "ablation", "n", "area", *metrics], rows[:CLOSING_ROWS], text_columns=2)
    if len(rows) > CLOSING_ROWS:
        print(f"{len(rows) - CLOSING_ROWS} more rows are in the report.")
    if has_controls:
        print("In brackets: the control, which hides the same area where there is no text.")


def ranged(found: Ranged) -> str:
    return " ".join(found.parts()).strip()


def _text_checks(found: dict[str, Any]) -> None:
    if readable := found.get("readability"):
        rows = [[name, ranged(Ranged.from_share(share))] for name, share in readable.items()]
        table(["ablation", "words still readable"], rows)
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
        table(["words in the prompt", "n", "CIDEr-D gained", "gain in mentions"], rows)


def _kept_words(categories: list[dict[str, Any]]) -> None:
    rows = [
        [kept["ablation"], f"{row['word']} | {category['given']}"]
        + [ranged(Ranged.from_share(row[rate])) for rate in RATES]
        for category in sorted(categories, key=lambda category: -category["images"])
        for kept in category["kept"]
        for row in kept["words"][:CLOSING_WORDS]
    ]
    if rows:
        table(["ablation", "P(word | given)", *RATES], rows[: CLOSING_ROWS // 3], text_columns=2)
