"""A tiny dataset in COCO's layouts, drawn from photos that scikit-image ships.

The photos are CC0 or in the public domain: by Rachel Michetti (coffee), Stefan van der Walt (cat,
clock), Lav Varshney (camera), CC0Textures (brick, gravel), linolafett (grass), NASA, SpaceX and the
Brooklyn Museum (coins). The captions and outlines here are model-labelled.
"""

import json
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from raycap import storage
from raycap.datasets.images import encode_png
from raycap.storage.outputs import refuse_foreign

CUP = [110, 85, 175, 66, 215, 28, 290, 17, 365, 35, 405, 80, 428, 68, 430, 110, 478, 190, 470, 275,
       410, 350, 290, 390, 170, 360, 95, 280, 76, 180]  # fmt: skip
CAT = [30, 0, 400, 0, 365, 90, 365, 200, 330, 299, 0, 299, 0, 110]
MAN = [0, 180, 90, 115, 160, 105, 185, 68, 235, 66, 272, 105, 258, 185, 285, 215, 255, 262, 195,
       280, 165, 330, 175, 430, 140, 511, 0, 511]  # fmt: skip
OBJECTS = {"coffee": ("cup", CUP), "chelsea": ("cat", CAT), "camera": ("person", MAN)}


class Scene(NamedTuple):
    photo: str
    reference: str
    sign: str = ""
    at: tuple[int, int] = (0, 0)


SCENES = [
    Scene("coffee", "A cup of espresso beside a sign for free coffee.", "FREE", (450, 320)),
    Scene("chelsea", "A cat behind a sign that says feed me.", "FEED ME", (24, 228)),
    Scene("rocket", "A rocket stands on its launch pad at dusk.", "GATE 4", (30, 310)),
    Scene("camera", "A man in a coat looks through a camera on a tripod.", "EXIT", (370, 30)),
    Scene("brick", "A brick wall with a sign that says keep out.", "KEEP OUT", (140, 60)),
    Scene("astronaut", "An astronaut in an orange suit smiles beside a flag."),
    Scene("coins", "Rows of old coins on a dark surface."),
    Scene("grass", "A close view of grass."),
    Scene("gravel", "A close view of gravel."),
    Scene("clock", "A blurred round clock on a wall."),
    Scene("hubble_deep_field", "Many galaxies in a black sky."),
]


def write_demo_dataset(folder: str, *, is_ours: bool = False) -> dict[str, str]:
    """Returns the options of a run that name its inputs. `is_ours`: a demo has run there."""
    files = {}
    images, boxes, masks, captions = [], {}, [], []
    categories = [name for name, _ in OBJECTS.values()]
    for image_id, scene in enumerate(SCENES, 1):
        photo = Image.fromarray(getattr(data, scene.photo)()).convert("RGB")
        name, owner = f"{image_id}_{scene.photo}.png", {"id": image_id, "image_id": image_id}
        if scene.sign:
            text = {"utf8_string": scene.sign, "legibility": "legible"}
            boxes[image_id] = owner | text | {"bbox": _draw_sign(photo, scene)}
        if scene.photo in OBJECTS:
            category, outline = OBJECTS[scene.photo]
            masks.append(
                owner | {"category_id": categories.index(category), "segmentation": [outline]}
            )
        captions.append(owner | {"caption": scene.reference})
        images.append(
            {"id": image_id, "file_name": name, "width": photo.width, "height": photo.height}
        )
        files[f"images/{name}"] = encode_png(np.asarray(photo))
    listed = [{"id": index, "name": name} for index, name in enumerate(categories)]
    documents: dict[str, Any] = {
        "text": {"imgs": {image["id"]: image for image in images}, "anns": boxes},
        "instances": {"images": images, "annotations": masks, "categories": listed},
        "captions": {"images": images, "annotations": captions},
    }
    options = {kind: storage.join(folder, f"{kind}.json") for kind in documents}
    files |= {f"{kind}.json": json.dumps(document).encode() for kind, document in documents.items()}
    if not is_ours:
        refuse_foreign(folder, {name: content.__eq__ for name, content in files.items()})
    for name, content in files.items():
        _write_if_different(storage.join(folder, name), content)
    return options | {"images": storage.join(folder, "images")}


def _draw_sign(photo: Image.Image, scene: Scene) -> list[float]:
    """Returns the box of its letters."""
    draw, font = ImageDraw.Draw(photo), ImageFont.load_default(44)
    left, top, right, bottom = draw.textbbox(scene.at, scene.sign, font, stroke_width=1)
    plate = (left - 12, top - 10, right + 12, bottom + 10)
    draw.rounded_rectangle(plate, 6, fill="white", outline="#444", width=2)
    draw.text(scene.at, scene.sign, "#b01818", font, stroke_width=1)
    return [left, top, right - left, bottom - top]


def _write_if_different(location: str, content: bytes) -> None:
    """A rewritten image would count as edited, and be captioned again."""
    if storage.read_if_present(location) != content:
        storage.write(location, content)
