"""Checks on hiding text: how like its control it is, what is left of its words, and their help."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from raycap.ablation.names import WORDS_IN_PROMPT
from raycap.runs.folder import RunFolder
from raycap.seeding import generator
from raycap.stats import bootstrap_means, number, pooled_share_interval, resampled_sums, share
from raycap.words import words
from raycap.workflows.study.analysis.descriptive import by_group
from raycap.workflows.study.analysis.effects import aligned
from raycap.workflows.study.analysis.hiding_claims import text_fills

READABILITY = "readability"


def readability(run: RunFolder, seed: int) -> dict[str, dict[str, Any]]:
    """By text fill, the share of words that OCR read before it and still reads."""
    if not (folder := RunFolder(run.path(READABILITY))).shard_names():
        return {}
    rows = folder.table().filter(pc.field("words") > 0).sort_by("file_name").to_pandas()
    found = {}
    for ablation, some in rows.groupby("ablation"):
        counts = some[["readable", "words"]].to_numpy(float)
        left, before = resampled_sums(counts, generator(seed, READABILITY, ablation)).T
        low, high = pooled_share_interval(left / before, len(some))
        count, total = map(int, counts.sum(0))
        found[ablation] = {
            "count": count,
            "n": total,
            "rate": count / total,
            "low": low,
            "high": high,
        }
    return found


def against_controls(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """By text fill: how well its control matches it, and whether the words read are still said."""
    found = []
    for name, control in text_fills(rows["ablation"].unique()).items():
        sides = dict(zip(("text", "control"), aligned(rows, name, control), strict=True))
        cell: dict[str, Any] = {"ablation": name, "control": control, "n": len(sides["text"])}
        for column in ("area", "edge_density", "pixel_change"):
            cell[column] = {side: number(its[column].mean()) for side, its in sides.items()}
        cell["still_said"] = {
            side: share(int(its["mentioned"].sum()), its["mentioned"].count())
            for side, its in sides.items()
        }
        found.append(cell)
    return found


def words_in_prompt(folder: RunFolder, seed: int) -> list[dict[str, Any]]:
    """By group, what telling the model the text does to CIDEr-D and to mentions of that text."""
    columns = ["ablation", "status", "image_id", "group", "original", "ablated", "cider_diff"]
    wanted = (pc.field("ablation") == WORDS_IN_PROMPT.name) & (pc.field("status") == "ok")
    rows = pd.concat(
        shard.filter(wanted).to_pandas() for _, shard in folder.shards(columns=columns)
    )
    rows = rows.sort_values("image_id", ignore_index=True)
    images = folder.each_image(without=["instances"], having=["boxes"])
    legible_words = {image.image_id: image.legible_words for image in images}
    for side in ("original", "ablated"):
        rows[side] = [
            not set(words(caption)).isdisjoint(legible)
            if (legible := legible_words.get(i))
            else np.nan
            for i, caption in zip(rows["image_id"], rows[side], strict=True)
        ]
    found = []
    for group, some in by_group(rows):
        before, after, lost = some[["original", "ablated", "cider_diff"]].to_numpy(float).T
        random = generator(seed, "prompt", group)
        cider, mentions = bootstrap_means([-lost, after - before], random)
        found.append(
            {
                "group": group,
                "n": len(some),
                "cider_change": cider.as_dict(),
                "mentions_without": number(pd.Series(before).mean()),
                "mentions_with": number(pd.Series(after).mean()),
                "mentions_change": mentions.as_dict(),
            }
        )
    return found
