"""summary.json, from a run's stored rows and manifest."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from raycap.ablation.names import WORDS_IN_PROMPT
from raycap.memory import release_unused
from raycap.metrics.priors.counts import TOO_LONG
from raycap.metrics.scoring import FROM_CAPTIONER, METRICS, why_null
from raycap.runs.folder import RunFolder
from raycap.runs.record import Record
from raycap.schema import FORMAT_VERSION, METRIC_TYPES, ImageRecord
from raycap.workflows.study.analysis.answer import answer
from raycap.workflows.study.analysis.descriptive import (
    agreement,
    by_group,
    describe,
    histograms,
    jaccard_floor,
    noise_floor,
)
from raycap.workflows.study.analysis.effects import text_effects
from raycap.workflows.study.analysis.hallucination import reliance_verdict
from raycap.workflows.study.analysis.language import study_language
from raycap.workflows.study.analysis.row_table import (
    ALL_GROUPS,
    RowTable,
    object_shape,
    ok_rows,
    places_of,
)
from raycap.workflows.study.analysis.sequential import final_verdicts, strictest
from raycap.workflows.study.analysis.slices import slices
from raycap.workflows.study.analysis.text_checks import (
    against_controls,
    readability,
    words_in_prompt,
)
from raycap.workflows.study.analysis.verdicts import text_verdicts
from raycap.workflows.study.analysis.written_words import written_words


def summarize(folder: RunFolder, record: Record) -> dict[str, Any]:
    summary = _of_numbers(folder, record)  # it refuses repeated rows, so it comes first
    release_unused()
    language = study_language(folder, record)
    if too_long := language.pop("too_long_for_priors"):
        summary["input_problems"][TOO_LONG] = too_long
    if language["prior_reliance"]:
        summary["verdicts"].append(reliance_verdict(language["prior_reliance"]))
    head = {"format_version": FORMAT_VERSION, "answer": answer(summary["verdicts"])}
    return head | summary | language


def _of_numbers(folder: RunFolder, record: Record) -> dict[str, Any]:
    table = RowTable.of(folder, record)
    rows, ok = table.rows, ok_rows(table.rows)
    with_text = folder.each_image(without=["instances"], having=["boxes"])
    legibility = {image.image_id: _legibility(image) for image in with_text}
    seed = record["spec"]["seed"]
    floor = noise_floor(ok)
    counts, groups, outside = _count_images(rows, ok)
    release_unused()
    problems = dict(record["problems"])
    if outside:
        name = "text: boxes outside their image"
        problems[name] = problems.get(name, 0) + outside
    stops = record.get("stops", {})
    # Imported pairs may hold anyone's scores, so they are judged by their words alone.
    judged = ok if "model" in record else ok.assign(**dict.fromkeys(FROM_CAPTIONER, np.nan))
    answers = final_verdicts(
        judged, stops, pd.Index(folder.image_ids().to_pandas()) if stops else pd.Index([])
    )
    has_prompts = WORDS_IN_PROMPT.name in rows["ablation"].cat.categories
    counts["assumed_upright"] = (
        0 if record["spec"].get("exif") else _outlined_and_turned(folder, rows)
    )
    return {
        "precision": record["spec"].get("precision"),
        "images": counts,
        "groups": groups,
        "rows": {s: int((rows["status"] == s).sum()) for s in ("ok", "skipped", "error")},
        "input_problems": problems,
        "errors_and_skips": table.problems,
        "metrics": record["metrics"],
        "unsupported": _unsupported(ok, record["metrics"], folder),
        "model_labelled": record.get("labels", {}),
        "object_shape": object_shape(record),
        "readability": readability(folder, seed) if record["spec"].get("ocr") else {},
        "words_in_prompt": words_in_prompt(folder, seed) if has_prompts else [],
        "verdicts": answers,
        "text_verdicts": text_verdicts(judged, jaccard_floor(ok), strictest(stops)),
        "stopped_early": bool(stops),
        "slices": slices(judged, folder, record["spec"].get("by", ()), seed, strictest(stops)),
        "written_words": written_words(ok),
        "text_controls": against_controls(ok),
        "noise_floor": floor,
        "results": describe(ok, seed),
        "text_effects": text_effects(ok, legibility, seed),
        "histograms": histograms(ok),
        "agreement": agreement(ok),
    }


def _count_images(
    rows: pd.DataFrame, ok: pd.DataFrame
) -> tuple[dict[str, int], dict[str, int], int]:
    """Their counts, those of each group, and the boxes that lie outside them."""
    each = rows[["group", "outside_boxes"]][~rows["image_id"].duplicated()]
    # The ok rows of an image are neighbours.
    ids, originals = ok["image_id"].array, ok["original"].to_numpy()
    differs = (ids[1:] == ids[:-1]) & (originals[1:] != originals[:-1])
    counts = {
        "total": len(each),
        "failed": rows["image_id"][rows["status"] == "error"].nunique(),
        "with_differing_originals": len(ids[1:][differs].unique()),
    }
    groups = {name: len(some) for name, some in by_group(each) if name != ALL_GROUPS}
    return counts, groups, int(each["outside_boxes"].sum())


def _outlined_and_turned(folder: RunFolder, rows: pd.DataFrame) -> int:
    turned = rows["image_id"][rows["is_turned"]].unique()
    images = folder.each_image(without=["instances"], only=turned) if len(turned) else ()
    return sum(bool(image.boxes or image.categories) for image in images)


def _unsupported(rows: pd.DataFrame, metrics: Iterable[str], folder: RunFolder) -> dict[str, str]:
    """By metric, why it is null in rows where a reader would expect a score."""
    referenced = folder.references()["image_id"].to_pandas()
    with_references = places_of(rows["image_id"], referenced) >= 0
    release_unused()
    found = {}
    for name in (name for name in metrics if name in METRIC_TYPES):
        expected = rows[name][with_references] if METRICS[name].needs_references else rows[name]
        if count := int(expected.isna().sum()):
            found[name] = f"{why_null(name)} ({count:,} of {len(expected):,} pairs)"
    return found


def _legibility(image: ImageRecord) -> str:
    legible = {box.legible for box in image.boxes}
    return "mixed" if len(legible) == 2 else "legible" if True in legible else "illegible"
