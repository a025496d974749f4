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
from raycap.workflows.study.analysis.hypothesis import (
    CONTRADICTED,
    NO_EFFECT,
    SUPPORTED,
    TOO_LITTLE,
)
from raycap.workflows.study.analysis.verdicts import text_verdicts, verdicts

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
        means = intervals.bootstrap_means([one, one - other], random)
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
        return {"text:blackout": 0.6 + 0.3 * is_c, "background:blackout": 0.1}.get(name, 0.4)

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


def felt(random, n, response, measure="token_shift", of_text=0.0):
    """Rows of a model that responds to how much the pixels change, which text does more of."""
    is_c = np.arange(n) % 3 == 0
    area = np.exp(random.normal(-5, 1.2, n)).clip(max=0.5)
    images = pd.DataFrame(
        {"image_id": np.arange(n), "group": np.where(is_c, "C", "B"), "area": area}
    )
    touchiness, sides = random.normal(0, 0.5, n), []
    for name, contrast in (("text:inpaint", 0.3 + 0.2 * is_c), ("shifted:inpaint", 0)):
        change = 50 * np.sqrt(area) * np.exp(random.normal(contrast, 0.3, n))
        size = response(change) * np.exp(touchiness + of_text * name.startswith("text"))
        side = images.assign(ablation=name, pixel_change=change)
        side["jaccard"] = jaccards(random, 1 - np.exp(-size / 4))
        if measure == "token_shift":
            side[measure] = size * np.exp(random.normal(0, 0.4, n))
        sides.append(side)
    return pd.concat(sides)


RESPONSES = {
    "linear": lambda change: change,
    "levelling off": lambda change: 6 * np.tanh(change / 4),
    "past a threshold": lambda change: 0.1 + 5 / (1 + (4 / change) ** 4),
}


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize(
    ("n", "measure"), [(30, "token_shift"), (400, "token_shift"), (400, "jaccard")]
)
def test_a_model_that_only_feels_contrast_is_not_said_to_use_text(response, n, measure):
    random, counts, rounds = np.random.default_rng(n), Counter(), 60
    for _ in range(rounds):
        found = answers(felt(random, n, RESPONSES[response], measure))
        counts.update(name for name, verdict in found.items() if verdict["verdict"] == SUPPORTED)
        counts.update(naive=found["text_over_elsewhere"]["unadjusted"]["low"] > 0)
    assert counts.pop("naive") / rounds > 0.2, "the confound is too weak to test anything"
    assert max(counts.values(), default=0) / rounds <= 0.05


def test_the_adjusted_effect_is_statsmodels():
    import statsmodels.api as sm

    rows = felt(np.random.default_rng(0), 30, RESPONSES["linear"], of_text=0.7)
    text, control = rows[:30], rows[30:]
    y = np.log((0.01 + text["token_shift"]) / (0.01 + control["token_shift"]))
    x = np.log((0.1 + text["pixel_change"]) / (0.1 + control["pixel_change"]))
    fit = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3", use_t=True)
    found = answers(rows)["text_over_elsewhere"]
    assert (found["effect"], found["low"], found["high"], found["p"]) == pytest.approx(
        (fit.params["const"], *fit.conf_int().loc["const"], fit.pvalues["const"])
    )
    assert (found["verdict"], found["measure"]) == (SUPPORTED, "log ratio of token_shift")


def test_a_perfect_reader_with_long_captions_is_supported():
    rows = felt(np.random.default_rng(0), 40, RESPONSES["linear"], "jaccard")
    rows["jaccard"] = np.where(rows["ablation"] == "text:inpaint", 67 / 68, 1)
    assert answers(rows, floor=0.0)["text_over_elsewhere"]["verdict"] == SUPPORTED


def test_any_text_fill_with_a_control_has_a_verdict():
    rows = felt(np.random.default_rng(0), 40, RESPONSES["linear"], of_text=1)
    other = rows.assign(ablation=rows["ablation"].str.replace("inpaint", "median=auto"))
    assert answers(other)["text_over_elsewhere"]["verdict"] == SUPPORTED
    both = pd.concat([other, rows])
    assert "text:inpaint" in answers(both)["text_over_elsewhere"]["comparison"]
    assert [v["name"] for v in text_verdicts(both, None)] == ["text:inpaint", "text:median=auto"]


def test_too_little_data_says_about_how_many_images_would_do():
    def verdict(seed, n):
        rows = felt(np.random.default_rng(seed), n, RESPONSES["linear"], of_text=0.2)
        return answers(rows[rows["group"] == "B"])["text_over_elsewhere"]

    needs = [verdict(seed, 45)["images_needed"] for seed in range(40)]
    needed = int(np.median([count for count in needs if count]))
    decided = np.mean([verdict(s, needed * 3 // 2)["verdict"] == SUPPORTED for s in range(60)])
    assert 0.6 < decided < 0.97 and verdict(0, 6)["images_needed"] >= 10


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 60))
def test_paired_shares(gains, losses, alike):
    found = intervals.paired_shares(np.repeat([1, -1, 0], [gains, losses, alike]))
    expected = stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1
    assert found.p == pytest.approx(expected) and found.low < found.value < found.high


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


def test_no_difference_in_40_pairs_is_no_certainty():
    rows = pd.DataFrame(
        [(str(n), name) for n in range(40) for name in ("text:blackout", "shifted:blackout")],
        columns=["image_id", "ablation"],
    ).assign(group="B", area=0.01, changed=1.0)
    found = text_effects(rows, {}, 0)[0]["metrics"]["changed"]
    # Bonett and Price: 1.96 * sqrt(2) / 42.
    assert (found["low"], found["mean"], found["high"]) == pytest.approx(
        (-0.066, 0, 0.066), abs=1e-3
    )
