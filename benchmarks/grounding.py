"""The default scorer on the reference queries, and region models on made-up phrases."""

import json
import tempfile
import time
from pathlib import Path

import raycap
from benchmarks.checks import Checks
from benchmarks.measuring import parser
from raycap.report.terminal import report_table
from raycap.runs.folder import RunFolder
from raycap.seeding import digest
from raycap.workflows.ground.analysis import recalls
from raycap.workflows.ground.report import recall_table
from tests.support.scenes import write_scenes

TUNED_IMAGES = 12
MIN_AREA = 0.01


def shown(title, recall):
    print(title)
    report_table(recall_table({"recall": recall}))
    return {found["method"]: found for found in recall if found["queries"] == "all"}


def default_scorer(folder, scratch, checks):
    queries = list(map(json.loads, (folder / "queries.jsonl").read_text().splitlines()))
    flickr = sorted({q["file_name"] for q in queries if q["dataset"] == "flickr30k"}, key=digest)
    started = time.perf_counter()
    result = raycap.ground(images=folder / "images", queries=folder / "queries.jsonl", out=scratch)
    seconds = (time.perf_counter() - started) / len({q["file_name"] for q in queries})
    checks.at_most("seconds an image", seconds, 30)
    rows = RunFolder(result.out).table().to_pylist()
    parts = {
        "RefCOCO": {q["file_name"] for q in queries} - set(flickr),
        "Flickr30k, the third that settled the method": flickr[:TUNED_IMAGES],
        "Flickr30k, the rest": flickr[TUNED_IMAGES:],
        "Flickr30k, all": flickr,
    }
    for title, names in parts.items():
        found = shown(title, recalls([row for row in rows if row["file_name"] in names], 0))
    for measure, target in (("r1", 0.45), ("r10", 0.7), ("oracle", 0.8)):
        checks.at_least(measure, found["model"][measure]["value"], target)


def coco_phrases(coco, scratch):
    """Lessons and an exam, on different images."""
    document = json.loads((coco / "instances.json").read_text())
    images, kinds = (
        {entry["id"]: entry for entry in document[k]} for k in ("images", "categories")
    )
    held = set(sorted(images, key=digest)[: len(images) * 3 // 10])
    lines = {False: [], True: []}
    for thing in document["annotations"]:
        image, (x, _, width, height) = images[thing["image_id"]], thing["bbox"]
        if not thing["iscrowd"] and width * height > MIN_AREA * image["width"] * image["height"]:
            place = ("on the left", "in the middle", "on the right")[
                int(3 * (x + width / 2) / image["width"])
            ]
            said = f"the {kinds[thing['category_id']]['name']} {place}"
            query = {"file_name": image["file_name"], "query": said, "bbox": thing["bbox"]}
            lines[image["id"] in held].append(json.dumps(query))
    for is_held, its in lines.items():
        (file := scratch / f"held-{is_held}.jsonl").write_text("\n".join(its))
        yield {"images": coco / "images", "queries": file}


def region_model(title, lessons, exam, out, **options):
    raycap.train_region(**lessons, out=out, **options)
    result = raycap.ground(**exam, model=out, candidates="annotated", out=f"{out}-exam")
    return {
        name: found["r1"]["value"] for name, found in shown(title, result.summary["recall"]).items()
    }


def main():
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=["default", "regions"])
    arguments.add_argument("--start", help="a trained captioner, for the region models")
    arguments.add_argument("--out", type=Path, help="keeps the runs")
    args, checks = arguments.parse_args(), Checks()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.out or Path(temporary)
        if "default" in args.parts:
            default_scorer(args.data / "referring", scratch / "default", checks)
        if "regions" in args.parts:
            scenes = (
                write_scenes(scratch / "lessons", 100, 0),
                write_scenes(scratch / "exam", 50, 1),
            )
            on = region_model("Scenes", *scenes, scratch / "on", start=args.start)
            blind = {"start": args.start, "position": False, "reuse": scratch / "on"}
            off = region_model("Scenes, position off", *scenes, scratch / "off", **blind)
            checks.at_least("R@1 on scenes", on["model"], 0.9)
            checks.at_most("with position off", off["model"], 0.4)
            phrases = coco_phrases(args.data.resolve() / "coco", scratch)
            found = region_model(
                "Held-out COCO boxes", *phrases, scratch / "coco", start=args.start
            )
            checks.at_least("R@1 on COCO boxes", found.pop("model"), max(found.values()))
    checks.finish()


if __name__ == "__main__":
    main()
