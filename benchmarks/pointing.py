"""Does the hottest cell for an object's word lie on that object?"""

import numpy as np

from benchmarks.checks import Checks
from benchmarks.measuring import parser
from raycap.ablation.catalog import parse_ablation
from raycap.ablation.masks import instance_mask
from raycap.captioners.kinds import resolve_local
from raycap.captioners.session import Session
from raycap.datasets.manifest import build_manifest
from raycap.metrics.object_names import ObjectNames
from raycap.report.pairs import load_scene
from raycap.settings import CaptionSettings
from raycap.workflows.explain.analysis import cells, explain
from raycap.workflows.explain.options import ExplainSpec
from raycap.workflows.study.options import RunSpec


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, default=20)
    args, checks = arguments.parse_args(), Checks()
    coco = args.data / "coco"
    manifest = build_manifest(
        spec := RunSpec(images=coco / "images", instances=coco / "instances.json", out=".")
    )
    model, names = (
        Session(resolve_local(CaptionSettings()), "cpu"),
        ObjectNames(manifest.categories),
    )
    hits, chances = [], []
    for image in (image for image in manifest.images if image.instances):
        pixels = load_scene(spec.as_json(), image).pixels
        (caption,) = model.captions([pixels])
        named = set(names.mentions(caption.text)).intersection(image.categories)
        if not any(named.intersection(names.mentions(word)) for word in caption.text.split()):
            continue
        regions = cells(pixels, ExplainSpec(image.file_name).regions)
        found = explain(model, pixels, caption, regions, parse_ablation("all:blackout"))
        word, category = next(
            (n, c) for n, w in enumerate(found.words) for c in names.mentions(w) if c in named
        )
        mask = instance_mask(
            [i for i in image.instances if i.category == category], pixels.shape[:2]
        )
        # A cell is on the object if that covers a quarter of it, or it holds half of the object.
        shared = (found.masks & mask).sum((1, 2))
        is_on = (shared >= found.masks.sum((1, 2)) / 4) | (shared >= mask.sum() / 2)
        hits.append(is_on[found.drops[word].argmax()])
        chances.append(is_on.mean())
        if len(hits) == args.images:
            break
    print(f"{sum(hits)} of {len(hits)} on the object; by chance, {np.mean(chances):.0%}")
    checks.at_least("times chance", np.mean(hits) / np.mean(chances), 2)
    checks.finish()


if __name__ == "__main__":
    main()
