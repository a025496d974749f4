"""What `ground` prints."""

from typing import Any

import raycap
from raycap.errors import InputError
from raycap.report import terminal
from raycap.workflows.ground.options import GroundSpec


def ground(given: dict[str, Any], as_json: bool) -> None:
    if len(arguments := given.pop("spec", [])) > 2:
        raise InputError("put the phrase in quotes: raycap ground IMAGE 'man far right'")
    if len(arguments) == 2:
        terminal.result(raycap.locate(*arguments, **given), _box, as_json)
    else:
        terminal.call("ground", GroundSpec(*arguments, **given), _recall, as_json)


def _box(found: dict[str, Any]) -> None:
    terminal.line(f"Box (x, y, width, height): {found['boxes'][0]}, in {found['png']}")


def _recall(summary: dict[str, Any]) -> None:
    from raycap.workflows.ground.report import recall_table

    terminal.report_table(recall_table(summary))
    terminal.errors(summary, "queries")
