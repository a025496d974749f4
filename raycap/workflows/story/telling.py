"""The three tiers of language, and the four ways to decode a story."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import TYPE_CHECKING

from raycap.captioners.interface import Reading
from raycap.metrics.object_names import SYNONYMS
from raycap.words import STOP_WORDS, plural, words

if TYPE_CHECKING:
    from raycap.workflows.story.storyteller import Storyteller
    from raycap.workflows.story.word_rules import Blocked

# Part of every row's key. Raise it with any change to what is asked or allowed.
VERSION = 1
TIERS = ("isolation", "sequence", "story")
STRATEGIES = ("beam", "greedy", "no-repeat", "grounded")
BEAMS = 10
LIKELY = 0.01
"""The least probability, for its photo, of a visual word that may be said."""

OBJECT_WORDS = frozenset(
    form
    for kind, names in SYNONYMS.items()
    for name in (kind, *names)
    for form in (name, plural(name))
)
"""The visual words where there is no text to count them in."""

SEQUENCE_PROMPT = "These photos were taken in order. Describe the last one in one short sentence."
STORY_PROMPT = "These photos are from our day. Tell our story, one short sentence for each photo."
PHOTO_PROMPT = "What did we see or do in this photo? Answer in one short sentence."
# Left to itself, a small captioner answers each of these with one more caption.
FIRST, THEN, LAST = "Today we", ("After that we", "Then we", "And then we"), "Finally we"
# Shown several photos, it also loses track of which is meant. So each word is chosen by two
# readings: one of the sequence so far, with this weight, and one of its own photo.
CONTEXT_WEIGHT = 0.25


def rule_for(
    strategy: str, told: Sequence[str], visual: Container[str], likelihood: Callable[[str], float]
) -> Blocked | None:
    """As in Huang et al., `grounded` adds to `no-repeat`."""
    if strategy in ("beam", "greedy"):
        return None
    said = {word for sentence in told for word in words(sentence)}

    def blocked(word: str, earlier: Sequence[str]) -> bool:
        if word in STOP_WORDS:
            return False
        if word in said or word in earlier:
            return True
        return strategy == "grounded" and word in visual and likelihood(word) < LIKELY

    return blocked


def tell(
    teller: Storyteller, order: Sequence[int], tier: str, strategy: str, visual: Container[str]
) -> list[str]:
    """A sentence for each photo of `order`."""
    if tier == "isolation":
        return list(map(teller.description, order))
    told: list[str] = []
    for place, photo in enumerate(order):
        rule = rule_for(strategy, [*told, FIRST, LAST], visual, partial(teller.likelihood, photo))
        so_far, lead = order[: place + 1], ""
        if not teller.takes_questions:
            readings = [Reading([photo], None)]
        elif tier == "sequence":
            readings = [
                Reading(so_far, SEQUENCE_PROMPT, "", CONTEXT_WEIGHT),
                Reading([photo], None, "", 1 - CONTEXT_WEIGHT),
            ]
        else:
            lead = (
                LAST if 0 < place == len(order) - 1 else THEN[place % len(THEN)] if place else FIRST
            )
            question = f"{teller.description(photo)} {PHOTO_PROMPT}"
            readings = [
                Reading(so_far, STORY_PROMPT, " ".join([*told, lead]), CONTEXT_WEIGHT),
                Reading([photo], question, lead, 1 - CONTEXT_WEIGHT),
            ]
        said = teller.sentence(readings, BEAMS if strategy == "beam" else 1, rule)
        told.append(f"{lead}{said}".strip())
    return told
