"""The verdicts as a few plain sentences."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from raycap.workflows.study.analysis.hiding_claims import TOKEN_SHIFT
from raycap.workflows.study.analysis.hypothesis import (
    CONTRADICTED,
    NO_EFFECT,
    SUPPORTED,
    TOO_LITTLE,
)

Verdict = Mapping[str, Any]

# By verdict: the question, and its answer where it is supported, contradicted, or of no effect.
SAYINGS = {
    "reads_text": (
        "the model reads",
        "The model reads.",
        "The model shuns a written word.",
        "The model does not read.",
    ),
    "believes_text": (
        "it believes what it reads",
        "Writing can fool it.",
        "Writing makes it deny an object.",
        "Writing does not fool it.",
    ),
    "text_over_elsewhere": (
        "it uses the text in these photos",
        "It uses the text in these photos.",
        "It heeds the text in these photos less than other things.",
        "It makes no special use of the text in these photos.",
    ),
    "c_over_b": (
        "it heeds the text that people mention more than other text",
        "It heeds the text that people mention more than other text.",
        "It heeds the text that people mention less than other text.",
        "It heeds the text that people mention no more than other text.",
    ),
    "background_over_text": (
        "the background matters more than the text",
        "The background matters more than the text.",
        "The text matters more than the background.",
        "The background and the text matter alike.",
    ),
    "word_context_over_image": (
        "it names objects from habit",
        "It names objects from habit, more than from the image.",
        "It names objects from the image, more than from habit.",
        "It names objects from habit and from the image alike.",
    ),
}


def answer(verdicts: Sequence[Verdict]) -> list[str]:
    """What is decided comes first."""
    said = [v for v in verdicts if v["n"] and v["name"] in SAYINGS]
    sentences = [_sentence(v) for v in said if v["verdict"] != TOO_LITTLE]
    if undecided := [_question(v) for v in said if v["verdict"] == TOO_LITTLE]:
        sentences.append(f"Still open: {'; '.join(undecided)}.")
    return sentences


def _question(verdict: Verdict) -> str:
    counts = f"{verdict['n']:,} of about {verdict['images_needed']:,} images needed"
    return f"whether {SAYINGS[verdict['name']][0]} ({counts})"


def _sentence(verdict: Verdict) -> str:
    _, *answers = SAYINGS[verdict["name"]]
    opening = answers[[SUPPORTED, CONTRADICTED, NO_EFFECT].index(verdict["verdict"])]
    return f"{opening} {_evidence(verdict)}".strip()


def _evidence(verdict: Verdict) -> str:
    if rates := verdict.get("rates"):
        word, scrambled = rates["word"], rates["scrambled"]
        counts = f"{word['count']:,} of {word['n']:,} captions"
        if verdict["name"] == "believes_text":
            return f"{counts} named the written object as if it were there."
        said = (
            f"With an absent object's name written on the photo, {counts} said it; with its "
            f"letters scrambled, {scrambled['count']:,} did."
        )
        if "target_lift" in verdict["measure"] and verdict["verdict"] == SUPPORTED:
            said += f" The word became {_times(verdict)} as likely to open the answer."
        return said
    if verdict["name"] != "text_over_elsewhere" or verdict["effect"] is None:
        return ""
    if verdict["measure"] == TOKEN_SHIFT.name:
        return (
            f"Hiding it moved the caption's probabilities {_times(verdict)} as much as hiding "
            f"the same area elsewhere, over {verdict['n']:,} photos."
        )
    return f"That is against hiding the same area elsewhere, over {verdict['n']:,} photos."


def _times(verdict: Verdict) -> str:
    ratio = float(f"{math.exp(min(verdict['effect'], 700)):.2g}")
    return f"{ratio:,.10g} times" if ratio < 1e9 else "over a billion times"
