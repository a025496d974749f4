"""`--save-variants`: each variant as a PNG, at `OUT/variants/IMAGE_ID/ABLATION.png`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from raycap import storage
from raycap.ablation.catalog import parse_ablation
from raycap.datasets.images import encode_png
from raycap.report.pairs import load_scene
from raycap.runs.folder import RunFolder
from raycap.schema import Pixels

VARIANTS = "variants"
ORIGINAL = "original"


def _file_name(image_id: str, name: str) -> str:
    folder = quote(image_id, safe=" ")
    folder = "%2E" + folder[1:] if folder.startswith(".") else folder  # an id may be ".."
    return f"{folder}/{quote(name.replace(':', '_'), safe='= ')}.png"


def save_variant(out: str, image_id: str, name: str, pixels: Pixels) -> None:
    storage.write(storage.join(out, VARIANTS, _file_name(image_id, name)), encode_png(pixels))


def delete_variants(folder: RunFolder, rows: list[tuple[str, str]]) -> None:
    """Removes the files of (image id, ablation) rows that no longer hold, and their originals."""
    stale = {_file_name(image, name) for image, ablation in rows for name in (ablation, ORIGINAL)}
    for entry in list(storage.files_under(folder.path(VARIANTS))):
        if entry.name in stale:
            folder.delete(f"{VARIANTS}/{entry.name}")


def save_missing_variants(folder: RunFolder, spec: Mapping[str, Any]) -> None:
    """For rows that were captioned without `--save-variants`, or taken from another run."""
    saved = {entry.name for entry in storage.files_under(folder.path(VARIANTS))}
    missing = defaultdict(set)
    for _, shard in folder.shards(columns=["image_id", "ablation", "status"]):
        for row in shard.to_pylist():
            wanted = {"ok": [ORIGINAL, row["ablation"]], "skipped": [ORIGINAL]}
            for name in wanted.get(row["status"], []):
                if _file_name(row["image_id"], name) not in saved:
                    missing[row["image_id"]].add(name)
    for image_id, image in folder.images(only=missing).items():
        scene = load_scene(spec, image)
        for name in missing[image_id]:
            pixels = scene.pixels if name == ORIGINAL else scene.variant(parse_ablation(name))[0]
            save_variant(folder.location, image_id, name, pixels)
