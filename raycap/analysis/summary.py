"""summary.json, from a run's stored rows and manifest."""

from __future__ import annotations

from typing import Any

from raycap.ablation.names import WORDS_IN_PROMPT
from raycap.analysis.descriptive import agreement, by_group, describe, histograms, noise_floor
from raycap.analysis.effects import text_effects
from raycap.analysis.hallucination import reliance_verdict
from raycap.analysis.language import study_language
from raycap.analysis.measurements import ALL_GROUPS, Measurements
from raycap.analysis.text_checks import readability, words_in_prompt
from raycap.analysis.verdicts import verdicts
from raycap.runs.folder import RunFolder
from raycap.runs.record import Record
from raycap.schema import FORMAT_VERSION, ImageRecord


def summarize(folder: RunFolder, record: Record) -> dict[str, Any]:
    measurements = Measurements.of(folder)
    rows, ok = measurements.rows, measurements.ok
    images = folder.images(without=["instances"])
    legibility = {name: _legibility(image) for name, image in images.items() if image.boxes}
    seed = record["spec"]["seed"]
    floor = noise_floor(ok)
    each_image = rows.drop_duplicates("image_id")
    problems = dict(record["problems"])
    if outside := int(each_image["outside_boxes"].sum()):
        name = "text: boxes outside their image"
        problems[name] = problems.get(name, 0) + outside
    originals = ok.groupby("image_id", observed=True)["original"].nunique()
    language = study_language(folder, record, images)
    answers = verdicts(ok, floor["metrics"]["jaccard"] if floor else None)
    if language["prior_reliance"]:
        answers.append(reliance_verdict(language["prior_reliance"]))
    has_prompts = WORDS_IN_PROMPT.name in rows["ablation"].cat.categories
    return {
        "format_version": FORMAT_VERSION,
        "precision": record["spec"].get("precision"),
        "images": {
            "total": len(each_image),
            "failed": rows["image_id"][rows["status"] == "error"].nunique(),
            "with_differing_originals": int((originals > 1).sum()),
        },
        "groups": {name: len(some) for name, some in by_group(each_image) if name != ALL_GROUPS},
        "rows": {s: int((rows["status"] == s).sum()) for s in ("ok", "skipped", "error")},
        "input_problems": problems,
        "errors_and_skips": measurements.problems,
        "metrics": record["metrics"],
        "model_labelled": record.get("labels", {}),
        "readability": readability(folder, seed) if record["spec"].get("ocr") else {},
        "words_in_prompt": words_in_prompt(folder, images, seed) if has_prompts else [],
        "verdicts": answers,
        "noise_floor": floor,
        "results": describe(ok, seed),
        "text_effects": text_effects(ok, legibility, seed),
        "histograms": histograms(ok),
        "agreement": agreement(ok),
        **language,
    }


def _legibility(image: ImageRecord) -> str:
    legible = {box.legible for box in image.boxes}
    return "mixed" if len(legible) == 2 else "legible" if True in legible else "illegible"
