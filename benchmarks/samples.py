"""Seeded images of the COCO sample with their variants, as a run would make them."""

import random
from contextlib import suppress

from raycap.ablation.canvas import Skipped
from raycap.datasets.manifest import build_manifest
from raycap.report.pairs import load_scene
from raycap.workflows.study.options import RunSpec
from raycap.workflows.study.plan import Plan


def families(coco, mix, captions, seed):
    """[original, *variants] of whole images, until there are about this many in all.

    `text` is text images with their controls. `default` is every image, with masks too.
    """
    masks = {"instances": coco / "instances.json"} if mix == "default" else {}
    spec = RunSpec(images=coco / "images", text=coco / "cocotext.json", out=".", **masks)
    planned = Plan(spec, build_manifest(spec), "").rows
    planned = [p for p in planned if p.image.boxes or mix == "default"]
    found = []
    for one in random.Random(seed).sample(planned, len(planned)):
        if sum(map(len, found)) >= captions:
            break
        scene = load_scene(spec.as_json(), one.image)
        found.append([scene.pixels])
        for ablation in filter(None, one.variants.values()):
            with suppress(Skipped):
                found[-1].append(scene.variant(ablation)[0])
    return found
