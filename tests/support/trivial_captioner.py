"""A captioner that costs nothing, so that the rest of the graph can be measured and broken.

`python -m tests.support.trivial_captioner run ...` is `raycap run ...` with it as the model.
"""

import os
import time
from dataclasses import dataclass

import cv2

from raycap.captioners.engine import Engine
from raycap.captioners.interface import Caption, Part, Reply, View, WholeImages, size_of
from raycap.settings import CaptionSettings

SIDE = 64
WORDS = ["red", "dog", "sink", "toilet", "white", "street", "clock", "man"]


class Thumbnails(WholeImages):
    def view(self, pixels, prompt=None):
        tile = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return View({"tile": Part.of(tile)}, size_of(pixels), prompt)


@dataclass(frozen=True)
class DigestCaptioner:
    """Its words spell out a digest of the pixels, so a wrong or stale image shows."""

    seconds_per_image: float = 0.0

    def caption(self, requests):
        time.sleep(self.seconds_per_image * len(requests))
        return [
            Reply(r.known or self._caption(r.original), list(map(self._caption, r.variants)))
            for r in requests
        ]

    def _caption(self, view):
        tokens = tuple(byte % len(WORDS) for byte in view.parts["tile"].digest[:6])
        return Caption(" ".join(WORDS[token] for token in tokens), tokens, False, (-sum(tokens),))


@dataclass(frozen=True)
class TrivialEngine(Engine):
    inner: DigestCaptioner = DigestCaptioner()
    tiles_per_packet: int = 256

    @classmethod
    def of(cls, settings=None, **fields):
        return cls(settings or CaptionSettings(), "1", **fields)

    def preprocessor(self):
        return Thumbnails()

    def captioner(self, device="cpu", threads=None):
        return self.inner


def main():
    import raycap.captioners.engine
    import raycap.cli
    import raycap.runs.committer

    inner = DigestCaptioner(float(os.environ.get("TRIVIAL_SECONDS_PER_IMAGE", 0)))
    tiles = int(os.environ.get("TRIVIAL_TILES_PER_PACKET", TrivialEngine.tiles_per_packet))
    if every := os.environ.get("TRIVIAL_SHARD_SECONDS"):
        raycap.runs.committer.SHARD_EVERY_S = float(every)
    raycap.register_captioner("trivial", claims=lambda _: True)(
        lambda settings, _: TrivialEngine.of(settings, inner=inner, tiles_per_packet=tiles)
    )
    if arrivals := os.environ.get("TRIVIAL_ARRIVALS"):
        _log_arrivals(raycap.runs.committer.Committer, arrivals)
    if os.environ.get("TRIVIAL_IN_PROCESS"):
        from tests.support import in_process

        in_process.main()
    else:
        raycap.cli.main()


def _log_arrivals(committer, path):
    """One line for each packet that reaches the committer: the time, and its images."""
    add = committer.add

    def logged_add(self, rows):
        new = add(self, rows)
        with open(path, "a") as log:
            print(time.monotonic(), len({row["image_id"] for row in new}), file=log)
        return new

    committer.add = logged_add


if __name__ == "__main__":
    main()
