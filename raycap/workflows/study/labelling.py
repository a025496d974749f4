"""A run with no annotations has a model make them first, under `OUT/annotations`."""

import logging
from collections.abc import Container, Sequence
from typing import Any

from raycap import storage
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.regions import REGIONS
from raycap.datasets.manifest import build_manifest
from raycap.errors import InputError
from raycap.runs.folder import RunFolder
from raycap.workflows.annotate import api as annotate
from raycap.workflows.study.options import RunSpec

log = logging.getLogger(__name__)


INSIDE_A_RUN = "annotations"


def lacking(spec: RunSpec) -> list[str]:
    """The annotation files that a run must make for itself."""
    needs = {REGIONS[parse_ablation(name).region].needs for name in spec.ablations or ()}
    # Unasked, only a run with no annotations at all is labelled.
    needed: Container[str | None] = ()
    if not (spec.text or spec.instances):
        needed = annotate.FILES if spec.ablations is None else needs
    wanted = {
        "text": spec.ocr or (spec.ocr is None and "text" in needed),
        "instances": spec.detector or ("instances" in needed and not (spec.ocr and not needs)),
    }
    return [kind for kind in annotate.FILES if wanted[kind] and not getattr(spec, kind)]


def with_annotations(spec: RunSpec, earlier: Sequence[str]) -> RunSpec:
    """The spec, once what it lacks has been made under `OUT/annotations`."""
    if not (kinds := lacking(spec)):
        return spec
    out = storage.join(spec.out, INSIDE_A_RUN)
    what = " or ".join(f"--{kind}" for kind in kinds)
    log.info("With no %s, a model labels the images first, into %s", what, out)
    only: Any = None if len(kinds) == 2 else "text" if "text" in kinds else "objects"
    settings, chosen = annotate.AnnotateSpec(spec, out=out, only=only), spec
    if "instances" in kinds and (spec.categories or spec.holds or spec.lacks):
        chosen = spec.updated(categories=(), holds=(), lacks=(), limit=None)
    reuse = [RunFolder(storage.join(run, INSIDE_A_RUN)) for run in earlier]
    summary = annotate.annotation_job(settings, build_manifest(chosen), reuse).complete()
    if not summary["rows"]["ok"]:
        raise InputError(
            f"{spec.images}: no image could be labelled ({', '.join(summary['errors'])})"
        )
    return with_annotation_paths(spec)


def with_annotation_paths[Spec: RunSpec](spec: Spec) -> Spec:
    kinds = lacking(spec)
    made: dict[str, Any] = {
        k: storage.join(spec.out, INSIDE_A_RUN, annotate.FILES[k]) for k in kinds
    }
    return spec.updated(**made, ocr=spec.ocr or "text" in kinds)
