"""A model's findings, in the layouts of COCO-Text and COCO, marked as model-labelled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pycocotools import mask as coco_mask

from raycap.datasets.matching import number_in
from raycap.schema import Row
from raycap.seeding import digest

LONGEST_ID = 12


def _listed(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """An id is the number in the file's name where that is unique, else a digest of the name."""
    numbers = [number_in(row["file_name"]) for row in rows]
    uses = Counter(numbers)
    return [
        {
            "id": int(number)
            if 0 < len(number) <= LONGEST_ID and uses[number] == 1
            else int(digest(row["file_name"])[:LONGEST_ID], 16),
            **{name: row[name] for name in ("file_name", "width", "height")},
            "exif_upright": row["upright"],
        }
        for row, number in zip(rows, numbers, strict=True)
    ]


def _info(model: str) -> dict[str, str]:
    return {"description": f"Model-labelled by {model}", "model_labelled_by": model}


def text_document(rows: Sequence[Row], model: str) -> dict[str, Any]:
    images, boxes = _listed(rows), dict[str, Any]()
    of_image: dict[str, list[int]] = {str(image["id"]): [] for image in images}
    for image, row in zip(images, rows, strict=True):
        for line in row["lines"]:
            of_image[str(image["id"])].append(number := len(boxes) + 1)
            boxes[str(number)] = {
                "id": number,
                "image_id": image["id"],
                "bbox": line["box"],
                "area": round(line["box"][2] * line["box"][3], 1),
                "mask": line["outline"],
                "utf8_string": line["text"],
                "legibility": "legible",
                "score": round(line["score"], 4),
            }
    by_id = {str(image["id"]): image for image in images}
    return {"info": _info(model), "imgs": by_id, "anns": boxes, "imgToAnns": of_image, "cats": {}}


def instances_document(
    rows: Sequence[Row], model: str, labels: Mapping[int, str]
) -> dict[str, Any]:
    images, annotations = _listed(rows), list[dict[str, Any]]()
    number_of = {name: number for number, name in labels.items()}
    for image, row in zip(images, rows, strict=True):
        for found in row["objects"]:
            x, y, width, height = found["box"]
            right, bottom = round(x + width, 1), round(y + height, 1)
            region = {
                "shape": "box",
                "segmentation": [[x, y, right, y, right, bottom, x, bottom]],
                "area": round(width * height, 1),
            }
            if found["rle"]:
                rle = {"size": [row["height"], row["width"]], "counts": found["rle"]}
                region = {"shape": "mask", "segmentation": rle, "area": int(coco_mask.area(rle))}
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image["id"],
                    "category_id": number_of[found["label"]],
                    "bbox": found["box"],
                    "score": round(found["score"], 4),
                    "iscrowd": 0,
                    **region,
                }
            )
    categories = [{"id": number, "name": name} for name, number in number_of.items()]
    return {
        "info": _info(model),
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }
