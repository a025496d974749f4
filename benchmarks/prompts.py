"""Caption quality by prompt, on the sample's images that have references."""

import tempfile
from pathlib import Path

import raycap
from benchmarks.measuring import parser
from raycap.datasets.manifest import build_manifest
from raycap.settings import DEFAULT_PROMPT
from raycap.workflows.study.options import RunSpec


def main():
    arguments = parser(__doc__)
    arguments.add_argument("prompts", nargs="*", default=[DEFAULT_PROMPT])
    args = arguments.parse_args()
    images, captions = args.data.resolve() / "coco" / "images", args.data / "coco" / "captions.json"
    with tempfile.TemporaryDirectory() as scratch:
        (sample := Path(scratch, "images")).mkdir()
        for image in build_manifest(RunSpec(images=images, captions=captions, out=scratch)).images:
            if image.references:
                (sample / image.file_name).symlink_to(images / image.file_name)
        for index, prompt in enumerate(args.prompts):
            options = {"ablations": "all:blackout", "controls": False, "metrics": "jaccard"}
            out = Path(scratch, str(index))
            rows = raycap.run(
                images=sample, captions=captions, out=out, prompt=prompt, **options
            ).rows()
            cut = rows["original_truncated"].sum()
            print(f"CIDEr {raycap.evaluate(out)['cider']:.3f}, {cut} of {len(rows)} cut: {prompt}")


if __name__ == "__main__":
    main()
