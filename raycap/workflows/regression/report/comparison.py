"""compare.html: two runs side by side."""

from functools import cache, partial
from typing import Any

from raycap.report.page import render
from raycap.report.pairs import mark_changes
from raycap.report.pictures import picture
from raycap.report.tables import Ranged, Table
from raycap.report.wording import gate_text
from raycap.workflows.regression.report.verdict_table import comparison_section, headline


def comparison_page(found: dict[str, Any], images: str | None) -> bytes:
    headings = ["metric", "images", "base", "new", "new minus base", "gate"]
    families: dict[str, list[list[Any]]] = {}
    for m in found["measures"]:
        change = Ranged(m["difference"], m["low"], m["high"])
        row = [m["name"], m["n"], m["base"], m["new"], change, gate_text(found, m["name"])]
        families.setdefault(m["family"].replace(" ", "_"), []).append(row)
    shown = cache(partial(picture, images))

    def card(example: dict[str, Any]) -> dict[str, Any]:
        marked = {"sides": mark_changes(example["base"], example["new"])}
        if "new_ablated" in example:
            marked["after"] = mark_changes(example["base_ablated"], example["new_ablated"])
        return example | marked | {"picture": shown(example["file_name"])}

    return render(
        __package__,
        "compare.html",
        found=found,
        headline=headline(found),
        checks=comparison_section(found),
        tables=[Table(name, headings, rows) for name, rows in families.items()],
        cards=list(map(card, found["examples"])),
        worst=[its | {"cards": list(map(card, its["examples"]))} for its in found["worst"]],
    )
