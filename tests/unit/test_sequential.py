"""Stopping early and slicing, by seeded simulation and against published bounds."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.stats.oneway import anova_oneway

from raycap import stats
from raycap.workflows.study.analysis.hypothesis import SUPPORTED
from raycap.workflows.study.analysis.sequential import is_decided, questions, verdict_at

IMAGES = 60
ORDER = list(range(IMAGES))
PLANNED = pd.DataFrame(
    [(n, n, "text", name) for name in ("text:inpaint", "shifted:inpaint") for n in ORDER],
    columns=["image_id", "rank", "group", "ablation"],
)


def test_the_bounds_spend_what_they_say():
    counts, random = [10, 11, 16, 40, 41, 300], np.random.default_rng(0)
    bounds = -special.ndtri(np.array(stats.sequential_levels(counts, 0.05)) / 2)
    steps = random.normal(0, np.sqrt(np.diff(counts, prepend=0)), (400_000, len(counts)))
    crossed = np.maximum.accumulate(abs(steps.cumsum(1)) / np.sqrt(counts) > bounds, 1)
    assert crossed.mean(0) == pytest.approx(0.05 * (1 - (8 / np.array(counts)) ** 0.6), abs=1e-3)


@pytest.mark.parametrize("effect", [0, 0.6])
def test_stopping_early_keeps_the_error_rate_and_the_coverage(effect):
    ((name, question),) = questions(PLANNED, IMAGES).items()
    random, counts, rounds = np.random.default_rng(1), Counter(), 80
    for _ in range(rounds):
        logs = random.normal(3 + effect * (PLANNED["ablation"] == "text:inpaint"), 0.7)
        change = np.exp(random.normal(1, 0.4, len(logs)))
        rows = PLANNED.drop(columns="rank").assign(area=0.01, jaccard=1.0, pixel_change=change)
        rows["token_shift"] = np.exp(logs)
        for look in question.looks:
            if is_decided(verdict := verdict_at(name, look, rows, ORDER)):
                break
        counts.update(supported=verdict["verdict"] == SUPPORTED, images=verdict["n"])
        counts.update(covered=verdict["low"] <= effect <= verdict["high"])
    assert counts["covered"] / rounds >= 0.93
    if effect:
        assert counts["supported"] / rounds > 0.85 and counts["images"] / rounds < 35
    else:
        assert counts["supported"] / rounds <= 0.05


def test_a_verdict_that_the_images_could_never_decide_is_not_waited_for():
    few_in_c = PLANNED.assign(group=np.where(PLANNED["rank"] < 9, "C", "B"))
    assert list(questions(few_in_c, IMAGES)) == ["text_over_elsewhere"]
    halves = PLANNED.assign(group=np.where(PLANNED["rank"] % 2, "C", "B"))
    assert list(questions(halves, IMAGES)) == ["text_over_elsewhere", "c_over_b"]


def test_the_test_between_slices_is_welchs():
    random = np.random.default_rng(0)
    slices = [
        random.normal(mean, spread, n) for mean, spread, n in [(0, 1, 12), (1, 3, 40), (0, 2, 9)]
    ]
    found = stats.differ(list(map(stats.mean_with_t_interval, slices)))
    assert found == pytest.approx(anova_oneway(slices, use_var="unequal").pvalue)
