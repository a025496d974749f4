"""The most and least changed images, each original beside its variant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycap.ablation.names import Ablation
from raycap.ablation.scene import Scene, Skipped
from raycap.datasets.images import BadImage
from raycap.errors import InputError, StorageError
from raycap.report.pictures import jpeg_uri, thumbnail
from raycap.runs.folder import RunFolder
from raycap.schema import ImageRecord, Pixels, Row
from raycap.tasks.variant_files import load_scene
from raycap.words import normalized, word_spans

MAX_CARDS, PER_END, MAX_FALSE_CARDS = 120, 3, 12
PICTURE_BYTES = 7 << 20
MAX_CAPTION = 600
OUTLINE = (255, 214, 10)
COLUMNS = ["image_id", "file_name", "group", "ablation", "original", "ablated"]
SCORES = ["jaccard", "logprob_drop"]

Marked = list[tuple[str, bool]]
"""Pieces of a caption, and whether each changed."""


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
        (image, f"keep={pair['cue']}:blackout"): f"{pair['companion']} is not there"
        for pair in false_pairs
        for image in pair["examples"]
    }
    labels = dict(list(labels.items())[:MAX_FALSE_CARDS])
    ends, examples = _select((shard for _, shard in folder.shards()), labels)
    gallery = [_card(row, f"{row['end']} changed") for row in ends]
    false = [_card(row, labels[row["image_id"], row["ablation"]]) for row in examples]
    if images := record["spec"].get("images"):
        manifest = folder.images(only=[card.row["image_id"] for card in gallery + false])
        _add_pictures(false + gallery, manifest, images, record["spec"]["seed"])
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
        best.append(rows[rows["ablation"] != "noise"])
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
    return Card(
        row, label, *mark_changes(row["original"][:MAX_CAPTION], row["ablated"][:MAX_CAPTION])
    )


def mark_changes(original: str, ablated: str) -> tuple[Marked, Marked]:
    one, other = _pieces(original), _pieces(ablated)
    keys = [[piece.strip().lower() for piece in pieces] for pieces in (one, other)]
    spans = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes()
    before = [("".join(one[a:b]), kind != "equal") for kind, a, b, _, _ in spans if a < b]
    return before, [("".join(other[a:b]), kind != "equal") for kind, _, _, a, b in spans if a < b]


def _pieces(caption: str) -> list[str]:
    """Each word and each other sign, with the space after it."""
    caption = normalized(caption)
    starts = {place for place, letter in enumerate(caption) if not letter.isspace()}
    for start, end in word_spans(caption):
        starts.difference_update(range(start + 1, end))
    return [caption[start:end] for start, end in pairwise(sorted({0, *starts, len(caption)}))]


def _add_pictures(
    cards: list[Card], manifest: dict[str, ImageRecord], images: str, seed: int
) -> None:
    """The variants are made again. A card whose image is gone or edited shows captions alone."""
    by_image: dict[str, list[Card]] = {}
    for card in cards:
        by_image.setdefault(card.row["image_id"], []).append(card)
    room = PICTURE_BYTES
    for image_id, its_cards in by_image.items():
        try:
            scene = load_scene(images, manifest[image_id], seed)
            for card in its_cards:
                pictures = tuple(map(jpeg_uri, pictures_of(scene, card.row["ablation"])))
                if (room := room - sum(map(len, pictures))) < 0:
                    return
                card.pictures = pictures
        except (InputError, BadImage, Skipped):
            continue
        except StorageError:
            return


def pictures_of(scene: Scene, ablation: str) -> tuple[Pixels, ...]:
    variant, region = scene.variant(Ablation.parse(ablation))
    # The line goes around the smaller side, so that it covers neither small text nor a kept object.
    smaller = region.mask if region.area < 0.5 else ~region.mask
    mask = thumbnail(smaller.astype(np.float32)) > 0
    grown = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)

    def outlined(pixels: Pixels) -> Pixels:
        small = thumbnail(pixels)
        small[grown & ~mask] = OUTLINE
        return small

    return outlined(scene.pixels), outlined(variant)
