"""The storyboard: photos in a row, with each tier and strategy beneath."""

from collections.abc import Sequence
from typing import Any

from raycap.report.page import render
from raycap.report.pictures import picture
from raycap.report.tables import Ranged, Table
from raycap.schema import Row
from raycap.workflows.story.albums import Album
from raycap.workflows.story.analysis import PROBE_SCORES, SCORES

BOARDS = 30


def story_tables(summary: dict[str, Any]) -> list[Table]:
    def of_means(name: str, labels: list[str], scores: Sequence[str]) -> Table:
        scores = [score for score in scores if any(cell[score]["n"] for cell in summary[name])]
        rows = [
            [*(cell[label] for label in labels), *(Ranged.from_estimate(cell[s]) for s in scores)]
            for cell in summary[name]
        ]
        return Table(name, [*labels, *scores], rows)

    typical = [
        [tier, ", ".join(w["word"] for w in its)] for tier, its in summary["typical_words"].items()
    ]
    return [
        of_means("scores", ["tier", "strategy", "sequences"], SCORES),
        of_means("probes", ["probe", "strategy", "sequences"], PROBE_SCORES),
        Table("typical_words", ["tier", "most typical words"], [row for row in typical if row[1]]),
    ]


def storyboard(
    summary: dict[str, Any], record: dict[str, Any], albums: Sequence[Album], rows: Sequence[Row]
) -> bytes:
    boards = []
    for album in albums[:BOARDS]:
        if its := [row for row in rows if row["story_id"] == album.story_id]:
            names = its[0]["photos"]
            photos = [{"name": n, "picture": picture(record["spec"]["images"], n)} for n in names]
            said = dict(zip(album.photos, album.sentences, strict=False))
            person = [said.get(name, "") for name in names] if said else []
            boards.append({"id": album.story_id, "photos": photos, "rows": its, "person": person})
    errors = Table("errors", ["reason", "rows"], list(summary["errors"].items()))
    tables = [*story_tables(summary), errors, Table.of_settings(record)]
    return render(
        __package__,
        "story.html",
        title=record["spec"]["model"],
        summary=summary,
        tables=tables,
        boards=boards,
    )
