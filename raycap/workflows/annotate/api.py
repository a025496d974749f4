"""`raycap annotate`: text by OCR and objects by a detector, for photos that have no labels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from raycap.datasets.manifest import Manifest, sample_images
from raycap.execution.job import Job
from raycap.execution.work import Steps, one_by_one
from raycap.options import takes
from raycap.perception.detector import gives_masks, labels_of, resolve_detector
from raycap.perception.ocr import ocr_signature
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult
from raycap.runs.record import new_record
from raycap.seeding import digest
from raycap.workflows.annotate.documents import instances_document, text_document
from raycap.workflows.annotate.label_files import FILES, WRITTEN, LabelFiles
from raycap.workflows.annotate.options import AnnotateSpec
from raycap.workflows.annotate.steps import SCHEMA, annotation_units, find_objects, find_text


@takes(AnnotateSpec)
def annotate(spec: AnnotateSpec) -> RunResult:
    """Writes `out/cocotext.json` and `out/instances.json`, or finishes doing so."""
    return annotation_job(spec, sample_images(spec)).run()


def annotation_job(spec: AnnotateSpec, manifest: Manifest, reuse: Sequence[RunFolder] = ()) -> Job:
    folder, model, makers = RunFolder(spec.out), dict[str, Any](), dict[str, Any]()
    if folder.record() is None:
        folder.refuse_foreign_files((*FILES.values(), WRITTEN))
    steps = Steps("ocr", spec.images, lambda _, n: one_by_one(find_text(n)), 8, needs_gpu=False)
    if has_text := spec.only != "objects":
        model["ocr"] = ocr_signature()
        makers["text"] = partial(text_document, model=model["ocr"])
    if detector := None if spec.only == "text" else resolve_detector(spec.detector):
        model |= {"detector": detector.revision, "threshold": spec.threshold}
        labels = labels_of(detector)
        makers["instances"] = partial(instances_document, model=detector.name, labels=labels)
        detect = partial(find_objects, detector, spec.threshold)
        download = partial(detector.folder, weights=True)
        steps = Steps("detect", spec.images, detect, 8, download, find_text if has_text else None)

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

    record = new_record("annotate", spec, model=model)
    units, first = annotation_units(manifest.images, digest(model)), files.note_what_was_written
    return Job(spec, folder, record, steps, SCHEMA, "images", units, reuse, first, write_files)


def _counted(rows: Sequence[dict[str, Any]], column: str) -> dict[str, Any]:
    sizes = [len(row[column]) for row in rows]
    return {"images": sum(map(bool, sizes)), "regions": sum(sizes)}
