"""The registry of regions: what an ablation hides."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raycap.ablation import masks, writing
from raycap.ablation.canvas import Canvas, Skipped
from raycap.ablation.masks import Region
from raycap.ablation.names import LABEL, NOISE, TEXT, WORDS_IN_PROMPT, Ablation
from raycap.ablation.prompt import shown_words
from raycap.ablation.shifted import is_crowded
from raycap.registry import Decorator, Registry
from raycap.schema import ImageRecord, Instance, Pixels


class RegionKind:
    needs: str | None = None
    """The option whose annotations it is drawn from: `text` or `instances`."""
    takes_category = False
    follows_text = False
    """Whether it is made of text-sized boxes."""
    control: str | None = None
    """The region that, with the same fill, is its control."""
    hides_the_subject = True
    """False for a control, and for whatever else hides nothing under study."""

    def applies(self, ablation: Ablation, image: ImageRecord) -> bool:
        return True

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        """All that decides it, beside the image's pixels."""
        return None

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        """May raise Skipped."""
        raise NotImplementedError

    def uses_a_box(self, ablation: Ablation, image: ImageRecord) -> bool | None:
        """In place of an object's mask. None if it takes no objects."""
        return None


REGIONS = Registry[RegionKind]("region", __name__)


def register_region(name: str, *, control: Any = None) -> Decorator:
    """For `f(pixels, image)`, which gives a boolean mask, or None where it does not apply.

    `control` is another such function. A RegionKind subclass may be registered too.
    """
    return REGIONS.registering(name, _FromFunction, control)


class _FromFunction(RegionKind):
    def __init__(self, name: str, function: Callable[[Pixels, ImageRecord], Any]) -> None:
        self._name, self._function = name, function

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        """It may read anything in the image's record."""
        return image.image_id, image.group, image.boxes, image.instances, image.references

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        with REGIONS.calling(self._name):
            if (mask := self._function(canvas.pixels.copy(), canvas.image)) is not None:
                return Region(masks.checked(mask, bool, canvas.shape))
        raise Skipped("the region does not apply to this image")


@register_region(TEXT)
class Text(RegionKind):
    needs, follows_text = "text", True
    control: str | None = "shifted"

    def applies(self, ablation: Ablation, image: ImageRecord) -> bool:
        return bool(image.boxes) or image.has_faulty_text

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        return "faulty" if image.has_faulty_text else [box[:4] for box in image.boxes]

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        if canvas.image.has_faulty_text:
            raise Skipped("one of its text boxes is malformed")
        if ablation.writes and len(boxes := canvas.text.rectangles):
            largest = (boxes[:, 2:] - boxes[:, :2]).prod(1).argmax()
            return masks.of_rectangles(boxes[largest, None], canvas.shape)
        return canvas.text


@register_region("shifted")
class Shifted(Text):
    control, hides_the_subject = None, False

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        placing = super().key(ablation, image, seed), _outlines(image), seed, image.image_id
        return (*placing, "sampled") if is_crowded(image) else placing

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        if not len((text := super().draw(ablation, canvas)).rectangles):
            return text
        if canvas.shifted_text is None:
            raise Skipped("no room to move the text region")
        return canvas.shifted_text


def _outlines(image: ImageRecord) -> list[Any]:
    return [(found.polygons, found.rle) for found in image.instances if not found.is_faulty]


@register_region(LABEL)
class Label(RegionKind):
    """A plate that fits the word to be written."""

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        boxes, word = [box[:4] for box in image.boxes], writing.word_for(ablation, image, seed)
        return boxes, _outlines(image), word, seed, image.image_id

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        return writing.plate_for(writing.word_for(ablation, canvas.image, canvas.seed), canvas)


@register_region("object")
class Object(RegionKind):
    needs, takes_category = "instances", True

    def applies(self, ablation: Ablation, image: ImageRecord) -> bool:
        return bool(self._instances(ablation, image))

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        return [(found.polygons, found.rle) for found in self._instances(ablation, image)]

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        instances = self._instances(ablation, canvas.image)
        if any(found.is_faulty for found in instances):
            raise Skipped("one of its outlines is malformed")
        mask = masks.instance_mask(instances, canvas.shape) if ablation.category else canvas.objects
        if not mask.any():
            raise Skipped("its masks cover no pixel")
        return Region(mask)

    def uses_a_box(self, ablation: Ablation, image: ImageRecord) -> bool:
        return any(found.is_box for found in self._instances(ablation, image))

    def _instances(self, ablation: Ablation, image: ImageRecord) -> list[Instance]:
        return [found for found in image.instances if ablation.category in ("", found.category)]


@register_region("keep")
class Keep(Object):
    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        return Region(~super().draw(ablation, canvas).mask)


@register_region("background")
class Background(Keep):
    takes_category = False


@register_region("all")
class Everything(RegionKind):
    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        return Region(np.ones(canvas.shape, bool))


@register_region(NOISE.region)
class Spot(RegionKind):
    hides_the_subject = False

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        return masks.centre_spot(canvas.shape)


@register_region(WORDS_IN_PROMPT.region)
class Prompt(RegionKind):
    """The pixels stay, and the model is told what the text says."""

    needs, hides_the_subject = "text", False

    def applies(self, ablation: Ablation, image: ImageRecord) -> bool:
        return bool(shown_words(image))

    def key(self, ablation: Ablation, image: ImageRecord, seed: int) -> Any:
        return shown_words(image)

    def draw(self, ablation: Ablation, canvas: Canvas) -> Region:
        return Region(np.zeros(canvas.shape, bool))
