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
from raycap.ablation.names import BLACKOUT, KEEP, NOISE, Ablation
from raycap.datasets.images import BadImage
from raycap.errors import InputError, StorageError
from raycap.report.pairs import Marked, load_scene, mark_changes, pictures_of
from raycap.report.pictures import jpeg_uri
from raycap.runs.folder import RunFolder
from raycap.runs.record import Record
from raycap.schema import ImageRecord, Row

MAX_CARDS, PER_END, MAX_FALSE_CARDS = 120, 3, 12
PICTURE_BYTES = 7 << 20
COLUMNS = ["image_id", "file_name", "group", "ablation", "original", "ablated"]
SCORES = ["jaccard", "logprob_drop"]


@dataclass
class Card:
    row: Row
    label: str
    original: Marked
    ablated: Marked
    pictures: tuple[str, ...] = ()


def build_cards(
    folder: RunFolder, record: dict[str, Any], false_pairs: list[dict[str, Any]]
) -> tuple[list[Card], list[Card]]:
    """The gallery, and the examples of false pairs."""
    labels = {
        (image, Ablation(KEEP, BLACKOUT, pair["cue"]).name): f"{pair['companion']} is not there"
        for pair in false_pairs
        for image in pair["examples"]
    }
    labels = dict(list(labels.items())[:MAX_FALSE_CARDS])
    ends, examples = _select((shard for _, shard in folder.shards()), labels)
    gallery = [_card(row, f"{row['end']} changed") for row in ends]
    false = [_card(row, labels[row["image_id"], row["ablation"]]) for row in examples]
    if record["spec"].get("images"):
        manifest = folder.images(only=[card.row["image_id"] for card in gallery + false])
        _add_pictures(false + gallery, manifest, record)
    return gallery, false


def _select(
    shards: Iterable[pa.Table], wanted: Iterable[tuple[str, str]]
) -> tuple[list[Row], list[Row]]:
    wanted, best, examples = list(wanted), [], []
    for shard in shards:
        rows = shard.filter(pc.field("status") == "ok").select(COLUMNS + SCORES).to_pandas()
        if wanted:
            examples += rows[
                pd.MultiIndex.from_frame(rows[["image_id", "ablation"]]).isin(wanted)
            ].to_dict("records")
        best.append(rows[rows["ablation"] != NOISE.name])
        if sum(map(len, best)) > 50_000:
            best = [_ends(pd.concat(best))]
    ends = _ends(pd.concat(best))
    # Every group and ablation gets its most changed image before any gets a second.
    ends = ends.sort_values(["rank", "end"], ascending=[True, False], kind="stable").head(MAX_CARDS)
    ends = ends.sort_values(["end", "jaccard"], ascending=[False, True], kind="stable")
    return ends.to_dict("records"), sorted(
        examples, key=lambda r: wanted.index((r["image_id"], r["ablation"]))
    )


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
