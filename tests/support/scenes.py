"""Scenes of identical objects, in which only its place tells one from another."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data as photos

SIDE, THING = 96, 16
COLOURS = {"red": (220, 30, 30), "green": (30, 180, 30), "blue": (30, 30, 220)}
# The range of each place's top left corner: x, and then y.
PLACES = {"left": ((2, 24), (40, 76)), "right": ((56, 78), (40, 76)), "top": ((28, 52), (2, 20))}


def write_scenes(folder, count, seed):
    """Returns the options `images` and `queries`."""
    (images := Path(folder, "images")).mkdir(parents=True)
    random, queries = np.random.default_rng(seed), []
    for number in range(count):
        pixels, colour = np.full((SIDE, SIDE, 3), 200, np.uint8), random.choice(list(COLOURS))
        for place, ranges in PLACES.items():
            x, y = (int(random.integers(*span)) for span in ranges)
            pixels[y : y + THING, x : x + THING] = COLOURS[colour]
            said = f"the {colour} square on the {place}"
            queries.append(
                {"file_name": f"{number}.png", "query": said, "bbox": [x, y, THING, THING]}
            )
        Image.fromarray(pixels).save(images / f"{number}.png")
    (file := Path(folder, "queries.jsonl")).write_text("\n".join(map(json.dumps, queries)))
    return {"images": images, "queries": file}


SIGN = (20, 215, 290, 290)


def signed_cat():
    cat = Image.fromarray(photos.chelsea())
    (draw := ImageDraw.Draw(cat)).rectangle(SIGN, "white")
    draw.text((30, 220), "FEED ME", "black", ImageFont.load_default(56))
    return cat
