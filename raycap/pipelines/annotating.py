"""`raycap annotate`: text by OCR and objects by a detector, for photos that have no labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from raycap import storage
from raycap.ablation.names import NEED_OBJECTS, NEED_TEXT, Ablation
from raycap.datasets.manifest import Manifest, build_manifest, sample_images
from raycap.datasets.model_labels import instances_document, text_document
from raycap.errors import InputError
from raycap.models.detector import gives_masks, labels_of, resolve_detector
from raycap.models.ocr import ocr_signature
from raycap.pipelines.finishing import RunResult
from raycap.pipelines.items import ItemJob, judged, run_items
from raycap.runs.folder import RunFolder
from raycap.seeding import digest
from raycap.settings import DEFAULT_DETECTOR
from raycap.spec import AnnotateSpec, JobSpec, RunSpec, SpecSource, load_spec
from raycap.tasks.annotate import SCHEMA, annotation_items, find_objects, find_text
from raycap.tasks.items import item_steps
from raycap.tasks.label_files import FILES, WRITTEN, LabelFiles

log = logging.getLogger(__name__)

INSIDE_A_RUN = "annotations"


def annotate(spec: SpecSource = None, **options: Any) -> RunResult:
    """Writes `out/cocotext.json` and `out/instances.json`, or finishes doing so."""
    settings = load_spec(AnnotateSpec, spec, options)
    job, summary = _annotate(settings, sample_images(settings))
    return judged(job, RunFolder(settings.out), summary)


def lacking(spec: RunSpec) -> list[str]:
    """The annotation files that a run must make for itself."""
    regions = {Ablation.parse(name).region for name in spec.ablations or ()}
    has_none = not (spec.text or spec.instances)
    needs_text = spec.ablations is None or not regions.isdisjoint(NEED_TEXT)
    needs_objects = spec.ablations is None or not regions.isdisjoint(NEED_OBJECTS)
    wanted = {
        "text": spec.ocr or (spec.ocr is None and has_none and needs_text),
        "instances": spec.detector
        or (has_none and needs_objects and not (spec.ocr and not regions)),
    }
    return [kind for kind in FILES if wanted[kind] and not getattr(spec, kind)]


def with_annotations(spec: RunSpec, earlier: Sequence[str]) -> RunSpec:
    """The spec, once what it lacks has been made under `OUT/annotations`."""
    if not (kinds := lacking(spec)):
        return spec
    out = storage.join(spec.out, INSIDE_A_RUN)
    what = " or ".join(f"--{kind}" for kind in kinds)
    log.info("With no %s, a model labels the images first, into %s", what, out)
    settings = AnnotateSpec(
        **{name: getattr(spec, name) for name in JobSpec.model_fields if name != "out"},
        out=out,
        only=None if len(kinds) == 2 else "text" if "text" in kinds else "objects",
        detector=spec.detector or DEFAULT_DETECTOR,
    )
    chosen = spec
    if "instances" in kinds and (spec.categories or spec.holds or spec.lacks):
        unselected = {"categories": (), "holds": (), "lacks": (), "limit": None}
        chosen = spec.model_copy(update=unselected)
    reuse = [storage.join(run, INSIDE_A_RUN) for run in earlier]
    _, summary = _annotate(settings, build_manifest(chosen), reuse)
    if not summary["rows"]["ok"]:
        raise InputError(
            f"{spec.images}: no image could be labelled ({', '.join(summary['errors'])})"
        )
    return with_annotation_paths(spec)


def with_annotation_paths(spec: RunSpec) -> RunSpec:
    kinds = lacking(spec)
    made: dict[str, Any] = {k: storage.join(spec.out, INSIDE_A_RUN, FILES[k]) for k in kinds}
    return spec.model_copy(update=made | {"ocr": spec.ocr or "text" in kinds})


def _annotate(
    spec: AnnotateSpec, manifest: Manifest, reuse: Sequence[str] = ()
) -> tuple[ItemJob, dict[str, Any]]:
    folder, model, makers = RunFolder(spec.out), dict[str, Any](), dict[str, Any]()
    if folder.record() is None:
        folder.refuse_foreign_files((*FILES.values(), WRITTEN))
    steps = item_steps("ocr", spec.images, lambda _, threads: find_text(threads), needs_gpu=False)
    if has_text := spec.only != "objects":
        model["ocr"] = ocr_signature()
        makers["text"] = partial(text_document, model=model["ocr"])
    if detector := None if spec.only == "text" else resolve_detector(spec.detector):
        model |= {"detector": detector.revision, "threshold": spec.threshold}
        labels = labels_of(detector)
        makers["instances"] = partial(instances_document, model=detector.name, labels=labels)
        steps = item_steps(
            "detect",
            spec.images,
            partial(find_objects, detector, spec.threshold),
            partial(detector.folder, weights=True),
            find_text if has_text else None,
        )

    files = LabelFiles(folder, makers)

    def write_files() -> dict[str, Any]:
        files.write(rows := files.rows())
        found: dict[str, Any] = {}
        if has_text:
            found["text"] = _counted(rows, "lines") | {"shape": "boxes"}
        if detector:
            shape = "masks" if gives_masks(detector) else "boxes"
            found["instances"] = _counted(rows, "objects") | {"shape": shape}
        for kind, made in found.items():
            made["file"] = folder.path(FILES[kind])
        return {"model_labelled": found, "input_problems": dict(manifest.problems)}

    items = annotation_items(manifest.images, digest(model))
    job = ItemJob("annotate", model, items, steps, SCHEMA, "images", 8)
    return job, run_items(job, spec, folder, write_files, reuse, first=files.note_what_was_written)


def _counted(rows: Sequence[dict[str, Any]], column: str) -> dict[str, Any]:
    sizes = [len(row[column]) for row in rows]
    return {"images": sum(map(bool, sizes)), "regions": sum(sizes)}
