"""Are stored captions still those of this model? They are set against fresh ones."""

from collections.abc import Sequence

import numpy as np

from raycap.metrics.scoring import changed, jaccard
from raycap.seeding import generator

LEVEL, SHUFFLES = 0.005, 4000
# One caption in many may flip for a reason too rare to show in the repeats.
STRAY_SHARE = 0.1


def has_drifted(stored: Sequence[str], fresh: Sequence[Sequence[str]], noise: float = 0) -> bool:
    """`fresh` holds several captions of each image, which show the model's own noise.

    `noise` is the share of captions that rounding alone is known to change.
    """
    differing = sum(
        all(changed(old, new) for new in its) for old, its in zip(stored, fresh, strict=True)
    )
    if noise and differing <= len(stored) * noise + 3 * np.sqrt(len(stored) * noise * (1 - noise)):
        return False
    if not any(changed(its[0], other) for its in fresh for other in its):
        return differing > 1 or differing >= STRAY_SHARE * len(stored)
    # From one model, an image's stored caption is no more the odd one out than any fresh one is.
    random, seen, by_chance = generator(0, "drift"), 0.0, np.zeros(SHUFFLES)
    for old, its in zip(stored, fresh, strict=True):
        captions = [old, *its]
        oddness = np.array([sum(_distance(one, other) for other in captions) for one in captions])
        seen += oddness[0]
        by_chance += random.choice(oddness, SHUFFLES)
    return bool((by_chance >= seen - 1e-9).mean() < LEVEL)


def _distance(one: str, other: str) -> float:
    return changed(one, other) + 1 - jaccard(one, other)
