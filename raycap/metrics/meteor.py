"""METEOR 1.5, from the official Java scorer that pycocoevalcap carries."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from importlib.util import find_spec

from raycap.errors import InputError, RaycapError, missing_extra
from raycap.metrics.ptb import tokenize


def require_meteor() -> None:
    if not find_spec("pycocoevalcap"):
        raise missing_extra("METEOR", "meteor")
    if not shutil.which("java"):
        raise InputError("METEOR's scorer needs Java, and `java` is not on the PATH")


def meteor_scores(
    captions: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[float, list[float]]:
    """Of the corpus, and of each caption against its best reference."""
    require_meteor()
    from pycocoevalcap.meteor.meteor import Meteor

    def line(text: str) -> str:
        return " ".join(tokenize(text))  # a bar is a token alone, so none can pass for `|||`

    by_image = {index: list(map(line, texts)) for index, texts in enumerate(references)}
    results = {index: [line(text)] for index, text in enumerate(captions)}
    scorer = Meteor()
    try:
        return scorer.compute_score(by_image, results)
    except (OSError, ValueError) as error:
        scorer.lock.release()  # its destructor waits for this
        raise RaycapError("METEOR's Java scorer ended without an answer") from error
