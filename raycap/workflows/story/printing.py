"""What `story` prints."""

from typing import Any

from raycap.report import terminal


def show(summary: dict[str, Any]) -> None:
    from raycap.workflows.story.report import story_tables

    for table in story_tables(summary):
        terminal.report_table(table)
    lacking = summary["with_missing_photos"]
    print(f"{summary['sequences']:,} photo sequences, {lacking:,} with photos missing")
    terminal.errors(summary, "tellings")
