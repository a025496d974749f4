"""What `priors` prints."""

from typing import Any

import raycap
from raycap.errors import InputError
from raycap.report import terminal
from raycap.report.wording import figure, with_interval
from raycap.workflows.priors.options import TypicalSpec


def priors(given: dict[str, Any], as_json: bool) -> None:
    if not given.pop("typical", False):
        found = raycap.companions(**given)
        terminal.result(found, lambda _: _companions(found, given.get("given")), as_json)
    elif given.keys() - TypicalSpec.options().keys():
        raise InputError("--typical goes only with --top and --column")
    else:
        terminal.result(raycap.typical_words(**given), _typical, as_json)


def _typical(by_source: dict[str, Any]) -> None:
    rows = [
        [source.rpartition("/")[2], word["word"], f"{word['count']:,}", f"{word['npmi']:.3f}"]
        for source, its in by_source.items()
        for word in its
    ]
    terminal.table(["source", "word", "captions", "NPMI"], rows, text_columns=2)


def _companions(found: list[dict[str, Any]], given: str | None) -> None:
    if not found:
        print("No word is frequent enough to list.")
        return
    rows = [
        [w["word"], f"{w['count']:,}", with_interval(w["probability"], w["low"], w["high"])]
        for w in found
    ]
    if given:
        headings = ["word", "captions", f"P(word | {terminal.printable(given)})", "PMI"]
        terminal.table(
            headings, [[*r, figure(w["pmi"], 2)] for r, w in zip(rows, found, strict=True)]
        )
    else:
        terminal.table(["word", "captions", "P(word)"], rows)
    print(f"Of {found[0]['captions']:,} captions{f' that say {given!r}' if given else ''}.")
