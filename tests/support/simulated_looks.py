"""Seeded studies with a known effect, each stopped as `--until-decided` would stop it."""

import numpy as np
import pandas as pd

from raycap.workflows.study.analysis.hypothesis import SUPPORTED
from raycap.workflows.study.analysis.sequential import is_decided, questions, verdict_at


def planned_rows(images):
    names = ("text:inpaint", "shifted:inpaint")
    rows = [(n, n, "text", name) for name in names for n in range(images)]
    return pd.DataFrame(rows, columns=["image_id", "rank", "group", "ablation"])


def stopped_studies(effect, images, rounds, seed):
    """By study: whether it found the effect, whether its interval held it, and its images."""
    order, random, found = pd.RangeIndex(images), np.random.default_rng(seed), []
    planned = planned_rows(images)
    ((name, question),) = questions(planned, images).items()
    for _ in range(rounds):
        logs = random.normal(3 + effect * (planned["ablation"] == "text:inpaint"), 0.7)
        change = np.exp(random.normal(1, 0.4, len(logs)))
        rows = planned.drop(columns="rank").assign(area=0.01, jaccard=1.0, pixel_change=change)
        rows["token_shift"] = np.exp(logs)
        for look in question.looks:
            if is_decided(verdict := verdict_at(name, look, rows, order)):
                break
        covered = verdict["low"] <= effect <= verdict["high"]
        found.append((verdict["verdict"] == SUPPORTED, covered, verdict["n"]))
    return pd.DataFrame(found, columns=["supported", "covered", "images"])
