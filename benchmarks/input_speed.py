"""What it costs one core to make the model's input, against the model's own processor."""

import time

import cv2
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.checks import Checks
from benchmarks.measuring import parser
from benchmarks.samples import families
from raycap.captioners.kinds import resolve_engine
from raycap.settings import CaptionSettings


def timed(costs, work, *arguments, **options):
    started = time.perf_counter()
    result = work(*arguments, **options)
    costs.append(time.perf_counter() - started)
    return result


def main():
    from transformers import AutoProcessor

    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=2)
    args, checks = arguments.parse_args(), Checks()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    for tiles in (False, True):
        engine = resolve_engine(CaptionSettings(tiles=tiles))
        processor = AutoProcessor.from_pretrained(engine.settings.model, backend="pil")
        stock, originals, variants, wrong = [], [], [], 0
        for original, *others in families(args.data / "coco", "text", 150, args.seed):
            view, view_of = timed(originals, engine.preprocessor().prepare, original)
            views = [view, *(timed(variants, view_of, pixels) for pixels in others)]
            for pixels, view in zip([original, *others][:2], views, strict=False):
                image = Image.fromarray(pixels)
                made = timed(stock, processor.image_processor, image, do_image_splitting=tiles)
                expected = np.rint(np.moveaxis(made["pixel_values"][0], 1, -1) * 127.5 + 127.5)
                wrong += not np.array_equal([part.array for part in view.parts.values()], expected)
        costs = [1000 * np.mean(times) for times in (stock, originals, variants)]
        print(
            "tiles {}: processor {:.1f} ms, original {:.1f}, variant {:.1f}".format(tiles, *costs)
        )
        checks.at_least("an original, times cheaper", costs[0] / costs[1], 2)
        checks.at_least("a text variant, times cheaper", costs[0] / costs[2], 5)
        checks.at_most("inputs with other pixels", wrong, 0)
    checks.finish()


if __name__ == "__main__":
    main()
