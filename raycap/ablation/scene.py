"""An image's variants, and what decides each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from raycap import ablation as ablation_code
from raycap.ablation.canvas import Canvas, Skipped
from raycap.ablation.fills import FILLS, apply_fill
from raycap.ablation.masks import Region
from raycap.ablation.names import WORDS_IN_PROMPT, Ablation
from raycap.ablation.regions import REGIONS
from raycap.ablation.writing import word_for
from raycap.schema import ImageRecord, Pixels
from raycap.seeding import digest

# A region that needs no annotation has one key for every image.
_digest_once = lru_cache(maxsize=1024)(digest)


class Scene(Canvas):
    def variant(self, ablation: Ablation) -> tuple[Pixels, Region]:
        region = REGIONS[ablation.region].draw(ablation, self)
        if ablation != WORDS_IN_PROMPT and not region.mask.any():
            raise Skipped("the region is empty")
        if FILLS[ablation.fill].needs_surroundings and region.mask.all():
            raise Skipped("the region leaves no pixel to paint from")
        if ablation.writes:
            ablation = replace(ablation, size=word_for(ablation, self.image, self.seed))
        return apply_fill(self.pixels, region, ablation, self.seed, self.image.image_id), region


def variant_keys(
    ablations: Iterable[Ablation], image: ImageRecord, seed: int, words_prompt: str
) -> Iterator[str]:
    """For each, a digest of all that decides the variant, beside the image's pixels."""
    regions: dict[tuple[str, str, str], str] = {}
    for ablation in ablations:
        word = word_for(ablation, image, seed) if ablation.writes else ""
        if (where := (ablation.region, ablation.category, word)) not in regions:
            held = REGIONS[ablation.region].key(ablation, image, seed)
            also = words_prompt if ablation == WORDS_IN_PROMPT else word
            if also:
                regions[where] = digest(held, also)
            else:
                regions[where] = _digest_once(None) if held is None else digest(held)
        parts = [ablation.name, regions[where], ablation_code.VERSION]
        parts += filter(None, (REGIONS.source(ablation.region), FILLS.source(ablation.fill)))
        if FILLS[ablation.fill].is_random:
            parts += [seed, image.image_id]
        yield _digest_once(*parts)
