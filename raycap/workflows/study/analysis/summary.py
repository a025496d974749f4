"""summary.json, from a run's stored rows and manifest."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from raycap.ablation.names import WORDS_IN_PROMPT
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
from raycap.workflows.study.analysis.row_table import ALL_GROUPS, RowTable, object_shape, ok_rows
from raycap.workflows.study.analysis.sequential import final_verdicts, strictest
from raycap.workflows.study.analysis.slices import slice_labels, sliced
from raycap.workflows.study.analysis.text_checks import (
    against_controls,
    readability,
    words_in_prompt,
)
from raycap.workflows.study.analysis.verdicts import text_verdicts
from raycap.workflows.study.analysis.written_words import written_words


def summarize(folder: RunFolder, record: Record) -> dict[str, Any]:
    images = folder.images(without=["instances"], annotated=True)
    table = RowTable.of(folder, record)  # it refuses repeated rows, before any priors are stored
    language = study_language(folder, record, images)
    rows, ok = table.rows, ok_rows(table.rows)
    legibility = {name: _legibility(image) for name, image in images.items() if image.boxes}
    seed = record["spec"]["seed"]
    floor = noise_floor(ok)
    each_image = rows[["image_id", "group", "outside_boxes"]].drop_duplicates("image_id")
    problems = dict(record["problems"])
    if outside := int(each_image["outside_boxes"].sum()):
        name = "text: boxes outside their image"
        problems[name] = problems.get(name, 0) + outside
    originals = ok.groupby("image_id", observed=True)["original"].nunique()
    if too_long := language.pop("too_long_for_priors"):
        problems[TOO_LONG] = too_long
    stops, by = (
        record.get("stops", {}),
        slice_labels(folder.each_image(without=["instances"]), record["spec"].get("by", ())),
    )
    # Imported pairs may hold anyone's scores, so they are judged by their words alone.
    judged = ok if "model" in record else ok.assign(**dict.fromkeys(FROM_CAPTIONER, np.nan))
    answers = final_verdicts(
        judged, stops, pd.Index(folder.image_ids().to_pandas()) if stops else pd.Index([])
    )
    if language["prior_reliance"]:
        answers.append(reliance_verdict(language["prior_reliance"]))
    turned = map(images.get, rows["image_id"][rows["is_turned"]].unique())
    outlined_and_turned = [image for image in turned if image and (image.boxes or image.categories)]
    has_prompts = WORDS_IN_PROMPT.name in rows["ablation"].cat.categories
    return {
        "format_version": FORMAT_VERSION,
        "precision": record["spec"].get("precision"),
        "images": {
            "total": len(each_image),
            "failed": rows["image_id"][rows["status"] == "error"].nunique(),
            "assumed_upright": 0 if record["spec"].get("exif") else len(outlined_and_turned),
            "with_differing_originals": int((originals > 1).sum()),
        },
        "groups": {name: len(some) for name, some in by_group(each_image) if name != ALL_GROUPS},
        "rows": {s: int((rows["status"] == s).sum()) for s in ("ok", "skipped", "error")},
        "input_problems": problems,
        "errors_and_skips": table.problems,
        "metrics": record["metrics"],
        "unsupported": _unsupported(ok, record["metrics"], images),
        "model_labelled": record.get("labels", {}),
        "object_shape": object_shape(record),
        "readability": readability(folder, seed) if record["spec"].get("ocr") else {},
        "words_in_prompt": words_in_prompt(folder, images, seed) if has_prompts else [],
        "answer": answer(answers),
        "verdicts": answers,
        "text_verdicts": text_verdicts(judged, jaccard_floor(ok), strictest(stops)),
        "stopped_early": bool(stops),
        "slices": [sliced(judged, *column, seed, strictest(stops)) for column in by.items()],
        "written_words": written_words(ok),
        "text_controls": against_controls(ok),
        "noise_floor": floor,
        "results": describe(ok, seed),
        "text_effects": text_effects(ok, legibility, seed),
        "histograms": histograms(ok),
        "agreement": agreement(ok),
        **language,
    }


def _unsupported(
    rows: pd.DataFrame, metrics: Iterable[str], images: Mapping[str, ImageRecord]
) -> dict[str, str]:
    """By metric, why it is null in rows where a reader would expect a score."""
    with_references = rows["image_id"].isin([i for i, image in images.items() if image.references])
    found = {}
    for name in (name for name in metrics if name in METRIC_TYPES):
        expected = rows[with_references] if METRICS[name].needs_references else rows
        if count := int(expected[name].isna().sum()):
            found[name] = f"{why_null(name)} ({count:,} of {len(expected):,} pairs)"
    return found


def _legibility(image: ImageRecord) -> str:
    legible = {box.legible for box in image.boxes}
    return "mixed" if len(legible) == 2 else "legible" if True in legible else "illegible"
