"""The most and least changed images, each original beside its variant."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.canvas import Skipped
from raycap.ablation.catalog import is_control, where_ablation
from raycap.ablation.names import BLACKOUT, KEEP, NOISE, Ablation
from raycap.datasets.images import BadImage
from raycap.errors import InputError, StorageError
from raycap.report.pairs import Marked, load_scene, mark_changes, outline_text, pictures_of
from raycap.report.pictures import jpeg_uri
from raycap.runs.folder import RunFolder
from raycap.runs.record import Record
from raycap.schema import ImageRecord, Row
from raycap.workflows.study.analysis.row_table import target_numbers

MAX_CARDS, PER_END, MAX_FALSE_CARDS = 120, 3, 12
PICTURE_BYTES = 7 << 20
COLUMNS = ["image_id", "file_name", "group", "ablation", "original", "ablated"]
SCORES = ["jaccard", "logprob_drop", "area"]


@dataclass
class Card:
    row: Row
    label: str
    original: Marked
    ablated: Marked
    pictures: tuple[str, ...] = ()

    @property
    def outline(self) -> str:
        return outline_text(self.row["ablation"], self.row["area"]) if self.pictures else ""


@dataclass
class Gallery:
    cards: list[Card]
    candidates: int
    """How many there would be with no limit."""
    false_examples: list[Card]
    telling: Card | None


def build_gallery(
    folder: RunFolder, record: dict[str, Any], false_pairs: list[dict[str, Any]]
) -> Gallery:
    labels = {
        (image, Ablation(KEEP, BLACKOUT, pair["cue"]).name): f"{pair['companion']} is not there"
        for pair in false_pairs
        for image in pair["examples"]
    }
    labels = dict(list(labels.items())[:MAX_FALSE_CARDS])
    ends, examples, telling = _select((shard for _, shard in folder.shards()), labels)
    # The groups take turns. In each, every ablation gets one image before any gets a second.
    ends = ends.sort_values(["rank", "end"], ascending=[True, False], kind="stable")
    turns = ends.assign(turn=ends.groupby("group").cumcount()).sort_values("turn", kind="stable")
    shown = turns.head(MAX_CARDS).sort_values(
        ["end", "jaccard"], ascending=[False, True], kind="stable"
    )
    gallery = [_card(row, f"{row['end']} changed") for row in shown.to_dict("records")]
    false = [_card(row, labels[row["image_id"], row["ablation"]]) for row in examples]
    first = [_card(row, "an example") for row in telling]
    if record["spec"].get("images"):
        manifest = folder.images(only=[card.row["image_id"] for card in first + gallery + false])
        _add_pictures(first + false + gallery, manifest, record)
    return Gallery(gallery, len(ends), false, next(iter(first), None))


def _select(
    shards: Iterable[pa.Table], wanted: Iterable[tuple[str, str]]
) -> tuple[pd.DataFrame, list[Row], list[Row]]:
    """The ends of each cell, the wanted rows, and the most telling one."""
    wanted, best, examples, telling = list(wanted), [], [], []
    for shard in shards:
        ok = shard.filter(pc.field("status") == "ok")
        rows = ok.select(COLUMNS + SCORES).to_pandas()
        if wanted:
            examples += rows[
                pd.MultiIndex.from_frame(rows[["image_id", "ablation"]]).isin(wanted)
            ].to_dict("records")
        telling.append(_most_telling(rows.assign(worth=_worth(ok))))
        best.append(rows[rows["ablation"] != NOISE.name])
        if sum(map(len, best)) > 50_000:
            best = [_ends(pd.concat(best))]
    examples.sort(key=lambda row: wanted.index((row["image_id"], row["ablation"])))
    return _ends(pd.concat(best)), examples, _most_telling(pd.concat(telling)).to_dict("records")


def _worth(rows: pa.Table) -> np.ndarray:
    """As an example: a word believed, a word read, a real word lost, and then any change."""
    found = {name: np.array(its, float) for name, its in target_numbers(rows).items()}
    is_written = found["said_before"] == 0
    is_lost = np.isnan(found["said_before"]) & (found["mentioned"] == 0)
    cases = [np.array(where_ablation(rows, is_control)), is_written & (found["believed"] == 1)]
    return np.select([*cases, is_written & (found["mentioned"] == 1), is_lost], [0, 4, 3, 2], 1)


def _most_telling(rows: pd.DataFrame) -> pd.DataFrame:
    """A caption that stays much the same shows a word best, and otherwise one that does not."""
    rows = rows[(rows["worth"] > 0) & (rows["jaccard"] < 1)]
    rows = rows.assign(order=rows["jaccard"].where(rows["worth"] > 1, -rows["jaccard"]))
    order = ["worth", "order", "image_id", "ablation"]
    rows = rows.sort_values(order, ascending=[False, False, True, True])
    return rows.take(range(min(1, len(rows))))  # a slice would keep every caption of its shard


def _ends(rows: pd.DataFrame) -> pd.DataFrame:
    order = ["jaccard", "logprob_drop", "image_id", "ablation"]
    rows = rows.sort_values(order, ascending=[True, False, True, True], ignore_index=True)
    cells = rows.groupby(["group", "ablation"])
    from_most, from_least = cells.cumcount(), cells.cumcount(ascending=False)
    is_most = (from_most <= from_least) & (rows["jaccard"] < 1)
    rows = rows.assign(
        end=np.where(is_most, "most", "least"), rank=from_most.where(is_most, from_least)
    )
    return rows[(from_most < PER_END) | (from_least < PER_END)]


def _card(row: Row, label: str) -> Card:
    return Card(row, label, *mark_changes(row["original"], row["ablated"]))


def _add_pictures(cards: list[Card], manifest: dict[str, ImageRecord], record: Record) -> None:
    """The variants are made again. A card whose image is gone or edited shows captions alone."""
    by_image: dict[str, list[Card]] = {}
    for card in cards:
        by_image.setdefault(card.row["image_id"], []).append(card)
    room = PICTURE_BYTES
    for image_id, its_cards in by_image.items():
        try:
            scene = load_scene(record["spec"], manifest[image_id])
        except (InputError, BadImage):
            continue
        except StorageError:
            return
        for card in its_cards:
            with suppress(InputError, Skipped):
                pictures = tuple(map(jpeg_uri, pictures_of(scene, card.row["ablation"], record)))
                if (room := room - sum(map(len, pictures))) < 0:
                    return
                card.pictures = pictures
