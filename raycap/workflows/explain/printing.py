"""What `explain` prints."""

from typing import Any

from raycap.report import terminal


def show(found: dict[str, Any]) -> None:
    terminal.line(found["caption"])
    hottest = ((w["word"], *max(w["drops"].items(), key=lambda d: d[1])) for w in found["words"])
    rows = [
        [word, place if drop > 0 else "nothing", f"{drop:z.2f}"] for word, place, drop in hottest
    ]
    terminal.table(["word", "depends most on", "drop, nats"], rows, text_columns=2)
    terminal.line(f"Page: {found['page']}")
    terminal.line(f"PNG: {found['png']}")
