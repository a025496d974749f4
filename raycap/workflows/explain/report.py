"""Heat maps of a caption's words, as a page and as one PNG."""

import math
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from raycap.report.drawing import label, saved
from raycap.report.page import render
from raycap.report.pictures import jpeg_uri, thumbnail
from raycap.schema import Pixels
from raycap.workflows.explain.analysis import Explanation

# A word that no region moves by this many nats stays pale, and is not stretched to look hot.
FULL_HEAT_NATS = 1.0
COLUMNS, MAX_PANELS = 4, 48


def heat_picture(pixels: Pixels, found: Explanation, word: int) -> Pixels:
    heat = found.heat(word)
    heat /= max(FULL_HEAT_NATS, heat.max())
    small = cv2.resize(pixels, heat.shape[::-1], interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)[..., None] * 0.7 + small * 0.3
    colour = matplotlib.colormaps["autumn_r"](heat)[..., :3] * 255
    weight = 0.7 * heat[..., None]
    return (grey * (1 - weight) + colour * weight).astype(np.uint8)


def explanation_page(pixels: Pixels, found: Explanation, title: str, method: str) -> bytes:
    panels = [
        {
            "word": word,
            "picture": jpeg_uri(thumbnail(heat_picture(pixels, found, index))),
            "drop": float(found.drops[index].max()),
            "region": found.regions[found.drops[index].argmax()],
        }
        for index, word in enumerate(found.words)
    ]
    contents: dict[str, Any] = {"caption": found.caption, "photo": jpeg_uri(thumbnail(pixels, 640))}
    return render(
        __package__, "explain.html", title=title, method=method, panels=panels, **contents
    )


def explanation_png(pixels: Pixels, found: Explanation) -> bytes:
    def draw() -> Figure:
        pictures = {"original": thumbnail(pixels, 640)} | {
            f"{n + 1}. {label(word)}: {found.drops[n].max():z.2f} nats": heat_picture(
                pixels, found, n
            )
            for n, word in enumerate(found.words[: MAX_PANELS - 1])
        }
        rows = math.ceil(len(pictures) / COLUMNS)
        tall = min(2, pixels.shape[0] / pixels.shape[1])
        figure = Figure((3 * COLUMNS, 0.4 + rows * (3 * tall + 0.3)), layout="constrained")
        figure.suptitle(" ".join(found.caption.split())[:160], fontsize=13)
        for place, (title, picture) in enumerate(pictures.items(), 1):
            axes = figure.add_subplot(rows, COLUMNS, place, title=title)
            axes.imshow(picture)
            axes.set_axis_off()
        return figure

    return saved(draw, "png") or b""
