"""OCR and the detector against the sample's annotations, through `raycap annotate`."""

import json
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import raycap
from benchmarks.checks import Checks
from benchmarks.measuring import parser
from raycap.datasets.manifest import build_manifest
from raycap.words import words
from raycap.workflows.study.options import RunSpec


def legible(image, shortest):
    return Counter(w for b in image.boxes if b.legible for w in words(b.text) if len(w) >= shortest)


def text_scores(truth, found):
    """The share of legible words read exactly, and of text-free images with a word."""
    wanted = [(legible(image, 3), legible(found[image.file_name], 1)) for image in truth]
    recall = sum((a & b).total() for a, b in wanted) / sum(a.total() for a, _ in wanted)
    blank = [bool(found[image.file_name].boxes) for image in truth if image.group == "A"]
    return recall, sum(blank) / len(blank)


def box_ap(truth_file, found_file):
    with redirect_stdout(None):
        (truth := COCO(truth_file)).dataset.setdefault("info", {})
        found = json.loads(Path(found_file).read_text())
        boxes = [
            {key: entry[key] for key in ("image_id", "category_id", "bbox", "score")}
            for entry in found["annotations"]
        ]
        evaluation = COCOeval(truth, truth.loadRes(boxes), "bbox")
        evaluation.params.imgIds = [image["id"] for image in found["images"]]
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return evaluation.stats[:2]


def labelled(images, records, folder, **options):
    (sample := folder / "images").mkdir(parents=True)
    for image in records:
        (sample / image.file_name).symlink_to(images / image.file_name)
    started = time.perf_counter()
    raycap.annotate(images=sample, out=folder / "out", **options)
    print(f"{len(records)} images, {(time.perf_counter() - started) / len(records):.2f} s each")
    return sample


def main():
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=["text", "objects"])
    args, checks = arguments.parse_args(), Checks()
    coco = args.data.resolve() / "coco"
    files = {"text": coco / "cocotext.json", "instances": coco / "instances.json"}
    truth = build_manifest(RunSpec(images=coco / "images", out=".", **files)).images
    with tempfile.TemporaryDirectory() as scratch:
        if "text" in args.parts:
            checked, folder = [i for i in truth if i.group != "unknown"], Path(scratch, "text")
            sample = labelled(coco / "images", checked, folder, only="text")
            spec = RunSpec(images=sample, text=folder / "out/cocotext.json", out=".")
            found = {image.file_name: image for image in build_manifest(spec).images}
            recall, false = text_scores(checked, found)
            checks.at_least("legible words of three characters or more, read", recall, 0.6)
            checks.at_most("text-free images with a word", false, 0.15)
        if "objects" in args.parts:
            checked, folder = (
                [i for i in truth if i.categories is not None],
                Path(scratch, "objects"),
            )
            labelled(coco / "images", checked, folder, only="objects")
            print(
                "box AP {:.3f}, at IoU 0.5 {:.3f}".format(
                    *box_ap(files["instances"], folder / "out/instances.json")
                )
            )
    checks.finish()


if __name__ == "__main__":
    main()
