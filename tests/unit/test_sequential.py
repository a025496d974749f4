"""Stopping early and slicing, by seeded simulation and against published bounds."""

import numpy as np
import pytest
from scipy import special
from scipy.stats import binomtest
from statsmodels.stats.oneway import anova_oneway

from raycap import stats
from raycap.workflows.study.analysis.sequential import questions
from tests.support.simulated_looks import planned_rows, stopped_studies

PLANNED = planned_rows(IMAGES := 60)


def test_the_bounds_spend_what_they_say():
    counts, random = [10, 11, 16, 40, 41, 300], np.random.default_rng(0)
    bounds = -special.ndtri(np.array(stats.sequential_levels(counts, 0.05)) / 2)
    steps = random.normal(0, np.sqrt(np.diff(counts, prepend=0)), (400_000, len(counts)))
    crossed = np.maximum.accumulate(abs(steps.cumsum(1)) / np.sqrt(counts) > bounds, 1)
    assert crossed.mean(0) == pytest.approx(0.05 * (1 - (8 / np.array(counts)) ** 0.6), abs=1e-3)


@pytest.mark.parametrize("effect", [0, 0.6])
def test_stopping_early_keeps_the_error_rate_and_the_coverage(effect):
    found = stopped_studies(effect, images=60, rounds=80, seed=1)
    # Loose, for so few rounds. `benchmarks.stopping` has the rates themselves.
    assert binomtest(int(found["covered"].sum()), 80, 0.95, "less").pvalue > 0.01
    if effect:
        assert found["supported"].mean() > 0.85 and found["images"].mean() < 35
    else:
        assert found["supported"].mean() <= 0.05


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
