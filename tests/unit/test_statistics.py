"""Seeded simulations, and scipy and statsmodels as oracles."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from raycap import stats as intervals
from raycap.workflows.study.analysis.effects import text_effects
from raycap.workflows.study.analysis.verdicts import (
    CONTRADICTED,
    NO_EFFECT,
    SUPPORTED,
    TOO_LITTLE,
    verdicts,
)

ABLATIONS = [
    "text:blackout",
    "shifted:blackout",
    "text:gaussian",
    "text:median",
    "background:blackout",
]


def jaccards(random, chance):
    """As real ones: 1 unless the caption changes, and then 0.4 on average."""
    return np.where(random.random(len(chance)) < chance, random.beta(2, 3, len(chance)), 1)


def study(random, n, chance, c_is_larger=False):
    """`chance(ablation, is_c, area)` is the probability that a caption changes."""
    is_c = np.arange(n) % 4 == 0
    area = np.exp(random.normal(-5 + 1.2 * is_c * c_is_larger, 1.2)).clip(max=0.9)
    images = pd.DataFrame(
        {"image_id": np.arange(n), "group": np.where(is_c, "C", "B"), "area": area}
    )
    return pd.concat(
        images.assign(
            ablation=name, jaccard=jaccards(random, chance(name, is_c, area) + np.zeros(n))
        )
        for name in ABLATIONS
    )


def answers(rows, floor=None):
    return {verdict["name"]: verdict for verdict in verdicts(rows, floor)}


@pytest.mark.parametrize(("n", "rounds"), [(30, 1500), (200, 1000), (3000, 600)])
def test_bootstrap_intervals_cover_93_to_97_percent(n, rounds):
    random, covered = np.random.default_rng(n), 0
    for _ in range(rounds):
        one, other = jaccards(random, np.full(n, 0.5)), jaccards(random, np.full(n, 0.3))
        means = intervals.bootstrap_means(np.column_stack([one, one - other]), random)
        covered += np.array(
            [m.low <= truth <= m.high for m, truth in zip(means, (0.7, -0.12), strict=True)]
        )
    assert ((covered / rounds >= 0.93) & (covered / rounds <= 0.97)).all(), covered / rounds


def test_no_effect_is_rarely_called_supported():
    random, false, covered = np.random.default_rng(0), 0, []
    for _ in range(300):
        found = answers(study(random, 120, lambda *_: 0.4)).values()
        false += any(verdict["verdict"] == SUPPORTED for verdict in found)
        covered += [verdict["low"] <= 0 <= verdict["high"] for verdict in found]
    assert false / 300 <= 0.05
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize(("n", "rounds"), [(200, 300), (8000, 100)])
def test_a_difference_in_area_alone_does_not_make_c_exceed_b(n, rounds):
    def chance(name, is_c, area):  # even the excess over the control grows with area
        return np.sqrt(area).clip(max=0.25) * (3.5 if name == "text:blackout" else 1)

    random, counts = np.random.default_rng(n), Counter()
    for _ in range(rounds):
        found = answers(study(random, n, chance, c_is_larger=True))["c_over_b"]
        counts.update(false=found["verdict"] == SUPPORTED, raw=found["raw_gap"]["low"] > 0)
    assert counts["false"] / rounds <= 0.05
    assert counts["raw"] / rounds > 0.5, "the confound is too weak to test anything"


def test_each_verdict_is_reached():
    def chance(name, is_c, area):
        return {"text:blackout": 0.5 + 0.3 * is_c, "background:blackout": 0.1}.get(name, 0.2)

    rows = study(np.random.default_rng(1), 6000, chance)
    found = {name: verdict["verdict"] for name, verdict in answers(rows).items()}
    assert found == {
        "text_over_elsewhere": SUPPORTED,
        "c_over_b": SUPPORTED,
        "blackout_over_gaussian": SUPPORTED,
        "gaussian_over_median": NO_EFFECT,
        "background_over_text": CONTRADICTED,
    }
    assert answers(rows)["c_over_b"]["effect"] == pytest.approx(0.3 * 0.6, abs=0.03)
    assert SUPPORTED not in {verdict["verdict"] for verdict in answers(rows, floor=0.25).values()}
    assert {v["verdict"] for v in answers(rows[rows["image_id"] < 9]).values()} == {TOO_LITTLE}
    unchanged = rows[rows["image_id"] < 20].assign(jaccard=1.0)
    assert answers(unchanged)["text_over_elsewhere"]["verdict"] == TOO_LITTLE


def test_pairs_without_a_control_are_left_out_and_counted():
    rows = study(np.random.default_rng(2), 50, lambda *_: 0.5)
    rows = rows[(rows["ablation"] != "shifted:blackout") | (rows["image_id"] >= 5)]
    wide = rows.pivot(index="image_id", columns="ablation", values="jaccard").dropna()
    expected = stats.ttest_rel(wide["shifted:blackout"], wide["text:blackout"])
    found = answers(rows)["text_over_elsewhere"]
    assert (found["p"], found["low"], found["high"]) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    effects = {
        (e["by"], e["subset"]): e for e in text_effects(rows, {7: "legible", 8: "legible"}, 0)
    }
    assert (effects["group", "all"]["n"], effects["group", "all"]["without_control"]) == (45, 5)
    assert effects["group", "all"]["metrics"]["jaccard"]["mean"] == pytest.approx(-found["effect"])
    assert effects["legibility", "legible"]["n"] == 2
    assert sum(e["n"] for (by, _), e in effects.items() if by == "size") == 45


@settings(max_examples=12)  # statsmodels collects garbage at each call
@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm(p_values):
    assert intervals.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@given(st.integers(0, 40), st.integers(0, 40))
def test_wilson(count, misses):
    if total := count + misses:
        expected = stats.binomtest(count, total).proportion_ci(method="wilson")
        assert intervals.wilson(count, total) == pytest.approx(tuple(expected))


def test_a_pooled_share_of_none_or_all_is_not_certain():
    for count in (0, 20):
        expected = stats.binomtest(count, 20).proportion_ci(method="wilson")
        found = intervals.pooled_share_interval(np.full(100, count / 20), 20)
        assert found == pytest.approx(tuple(expected))
