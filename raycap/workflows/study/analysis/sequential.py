"""Looking at growing samples without raising the error rate: when to look, and what is found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from raycap.stats import MIN_IMAGES, sequential_levels
from raycap.workflows.study.analysis.descriptive import jaccard_floor
from raycap.workflows.study.analysis.hypothesis import ALPHA, TOO_LITTLE, as_verdict
from raycap.workflows.study.analysis.row_table import OF_TARGETS
from raycap.workflows.study.analysis.verdicts import VERDICTS, hypotheses, judged

GROWTH = 1.25


class Look(TypedDict):
    images: int
    """The first so many of the seeded order."""
    level: float
    """The chance that its interval misses."""
    strict_level: float
    """What its p must be under, allowing for the other verdicts too."""


@dataclass
class Question:
    """A verdict that the planned rows could decide."""

    ablations: Sequence[str]
    ranks: np.ndarray
    """Of the images that bear on it, in the seeded order."""
    looks: list[Look] = field(default_factory=list)


def questions(planned: pd.DataFrame, images: int) -> dict[str, Question]:
    """`planned` has each row's `image_id`, `rank`, `group` and `ablation`, and no result."""
    stand_in = planned.assign(area=1.0, jaccard=1.0, **dict.fromkeys(OF_TARGETS, 0.0))
    found = {}
    for name, test in VERDICTS.parts.items():
        if name in VERDICTS.origins:  # only real rows can tell what a plug-in takes
            found[name] = Question(list(planned["ablation"].unique()), planned["rank"].unique())
        elif (hypothesis := test(stand_in)) and hypothesis.enough:
            its = planned[planned["ablation"].isin(hypothesis.ablations)]
            its = its[its["group"].isin(hypothesis.groups)] if hypothesis.groups else its
            rows = its["rank"].value_counts().sort_index()
            ranks = rows.index[rows == len(hypothesis.ablations)].to_numpy()
            found[name] = Question(hypothesis.ablations, ranks)
    found = {name: its for name, its in found.items() if len(its.ranks) >= MIN_IMAGES}
    sizes = [min((int(q.ranks[MIN_IMAGES - 1]) + 1 for q in found.values()), default=images)]
    while sizes[-1] < images:
        sizes.append(min(images, math.ceil(GROWTH * sizes[-1])))
    for question in found.values():
        # By the number of its own images, the first size that holds so many.
        size_of = {int(np.searchsorted(question.ranks, size)): size for size in sizes[::-1]}
        counts = sorted(count for count in size_of if count >= MIN_IMAGES)
        levels = (sequential_levels(counts, alpha) for alpha in (ALPHA, ALPHA / len(found)))
        question.looks = [
            Look(images=size_of[count], level=level, strict_level=strict)
            for count, level, strict in zip(counts, *levels, strict=True)
        ]
    return found


def verdict_at(name: str, look: Look, rows: pd.DataFrame, order: pd.Index) -> dict[str, Any] | None:
    """`order` has the ids of the run's images."""
    rows = rows[rows["image_id"].isin(order[: look["images"]])]
    if (hypothesis := VERDICTS[name](rows)) is None:
        return None
    p = hypothesis.effect.p and min(1, hypothesis.effect.p * ALPHA / look["strict_level"])
    verdict = as_verdict(name, hypothesis, p, jaccard_floor(rows), look["level"])
    return verdict | {"stopped_at": look["images"]}


def is_decided(verdict: Mapping[str, Any] | None) -> bool:
    return verdict is None or verdict["verdict"] != TOO_LITTLE


def strictest(stops: Mapping[str, Look]) -> float:
    return min((look["level"] for look in stops.values()), default=ALPHA)


def final_verdicts(
    rows: pd.DataFrame, stops: Mapping[str, Look], order: pd.Index
) -> list[dict[str, Any]]:
    """Each as it stood where it stopped. With no `stops`, those of a run of fixed size."""
    found = {v["name"]: v for v in judged(hypotheses(rows), jaccard_floor(rows), strictest(stops))}
    for name in found.keys() & stops.keys():
        found[name] = verdict_at(name, stops[name], rows, order) or found[name]
    return list(found.values())
