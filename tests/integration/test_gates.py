"""What trips a gate, what does not, and what a gate that passes says."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import raycap
from raycap.spec import Gate
from raycap.workflows.regression.analysis.gates import Change, judge
from raycap.workflows.regression.report import ci
from raycap.workflows.regression.report.verdict_table import CheckRow, Section
from raycap.workflows.study.analysis.drift import has_drifted
from tests.support import simulated_nights as simulation
from tests.support.helpers import cli

ANIMALS = {"dog": "puppy", "cat": "kitten", "horse": "pony", "rabbit": "bunny", "pig": "piglet"}
PLACES = {
    "beach": "seashore",
    "forest": "woods",
    "street": "road",
    "sofa": "couch",
    "hill": "slope",
}
SCENES = [(animal, place) for animal in ANIMALS for place in PLACES]
GOOD = [f"A {animal} on a {place}." for animal, place in SCENES]


def scored(tmp_path, name, captions, **columns):
    pairs = {"image_id": range(len(captions)), "original": captions, "ablated": "a wall", **columns}
    pd.DataFrame(pairs).to_csv(tmp_path / f"{name}.csv", index=False)
    return raycap.score(tmp_path / f"{name}.csv", tmp_path / name, metrics=[]).out


def compared(tmp_path, base, new, **options):
    runs = scored(tmp_path, "base", base), scored(tmp_path, "new", new)
    return raycap.compare(*runs, **options).summary


def states(found):
    return {gate["metric"]: gate["state"] for gate in found["gates"]}


@pytest.mark.parametrize(
    "captions",
    [
        [f"Error: request {n} failed" for n in range(len(GOOD))],
        [f"xq{n} vk{n * 7} zzt" for n in range(len(GOOD))],
        np.random.default_rng(0).permutation(GOOD).tolist(),
    ],
)
def test_with_no_references_junk_and_shuffled_captions_trip(tmp_path, captions):
    found = compared(tmp_path, GOOD, captions)
    assert not found["passed"] and found["reasons"][0].startswith("belonging fell from 1.000")


def test_other_words_for_the_same_things_do_not(tmp_path):
    reworded = [
        f"There is one {ANIMALS[animal]} near the {PLACES[place]}" for animal, place in SCENES
    ]
    found = compared(tmp_path, GOOD, reworded)
    assert found["passed"] and states(found)["belonging"] == "passed"


def test_a_base_that_says_nothing_cannot_stand_in_for_references(tmp_path):
    found = compared(tmp_path, ["A photo."] * len(GOOD), GOOD)
    assert found["passed"] and "belonging" not in states(found)
    assert {"belonging", "truncated", "cider"} <= found["not_applicable"].keys()


@pytest.mark.parametrize(("metric", "caption"), [("empty", ""), ("duplicate", "A photo.")])
def test_three_of_ten_is_a_fact_and_needs_no_interval(tmp_path, metric, caption):
    gates = [{"metric": metric, "tolerance": 0.01}]
    found = compared(tmp_path, GOOD[:10], [caption] * 3 + GOOD[3:10], gates=gates)
    assert states(found) == {metric: "tripped"}


def test_two_images_that_share_a_caption_trip_nothing(tmp_path):
    assert compared(tmp_path, GOOD[:10], [GOOD[1], *GOOD[1:10]])["passed"]


def test_only_rows_that_were_planned_are_lost_and_images_are_paired_by_name(tmp_path):
    names = [f"{n}.jpg" for n in range(len(GOOD))]
    base = scored(tmp_path, "base", GOOD[:20], file_name=names[:20])
    found = raycap.compare(base, scored(tmp_path, "new", GOOD[3:], file_name=names[3:])).summary
    assert found["passed"]
    assert found["images"] == {"paired": 17, "changed": 0, "edited": 0, "added": 5, "removed": 3}
    for failures in (1, 20):
        status = ["timeout"] * failures + ["ok"] * (20 - failures)
        found = raycap.compare(base, scored(tmp_path, "new", GOOD[:20], status=status)).summary
        assert found["reasons"] == [f"lost rows: {failures}, such as 0 ablated"]


@pytest.fixture(scope="module")
def world(data):
    return simulation.World(data / "captions/captions_val2017.json")


def test_an_undecided_gate_names_a_number_of_images_that_does_decide(world):
    def cider_gate(size):
        ids = world.sample(size)
        found = simulation.compare_outcomes(world.night(ids), world.night(ids), None)
        assert found["passed"]
        return found["gates"][0]

    world.random = np.random.default_rng(1)
    few = cider_gate(60)
    assert few["state"] == "undecided" and few["detectable"] > 0.2
    many = cider_gate(min(5000, 2 * few["images_needed"]))
    assert many["state"] == "passed" and 0.02 < many["detectable"] < few["detectable"] / 3


def test_a_model_that_is_no_worse_hardly_ever_trips_and_a_worse_one_does(world):
    world.random = np.random.default_rng(0)
    assert simulation.false_alarms(world, 60, None, nights=50)["nights"] <= 1
    for gate in simulation.SHIPPED:
        assert simulation.power(world, gate, simulation.SHIPPED, rounds=1) == 1


@pytest.mark.parametrize("images", [6, 24])
@pytest.mark.parametrize("noise", [0, 0.02, 0.3, 1])
def test_a_models_own_noise_is_no_drift_and_another_model_is(images, noise):
    random = np.random.default_rng(0)

    def say(model, image):
        stray = f" thing{random.integers(99)}" if random.random() < noise else ""
        return f"a {model} number{image}{stray}"

    def drifts(model):
        fresh = [[say(model, n) for _ in range(1 + 72 // max(9, images))] for n in range(images)]
        return has_drifted([say("dog", n) for n in range(images)], fresh)

    assert sum(drifts("dog") for _ in range(100)) <= 4
    assert all(drifts("grey cat") for _ in range(20))


def test_rounding_is_allowed_its_known_share_of_changes():
    stored, fresh = list("abcdefghijklmnopqrst"), [[text] * 3 for text in "abcdefghijklmnuvwxyz"]
    assert has_drifted(stored, fresh) and not has_drifted(stored, fresh, noise=0.3)
    assert has_drifted(stored[::-1], fresh, noise=0.3)


def test_ci_gets_a_case_for_each_gate(tmp_path):
    runs = scored(tmp_path, "base", GOOD), scored(tmp_path, "new", ["", *GOOD[1:]])
    done = cli("compare", *runs, "--out", out := tmp_path / "out")
    assert done.returncode == 1 and done.stdout.count("\nempty ") == 1
    root = ElementTree.parse(out / "junit.xml").getroot()
    cases = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    gates = json.loads((out / "compare.json").read_text())["gates"]
    assert {gate["metric"] for gate in gates} <= cases.keys()
    assert [cases[name] for name in ("empty", "belonging", "cider")] == [
        "failure",
        "system-out",
        "skipped",
    ]
    assert (root.get("tests"), root.get("failures")) == (str(len(cases)), "1")
    summary = (out / "summary.md").read_text()
    assert (
        "| empty | **tripped** | 25 | 0.000 | 0.040 |" in summary and "would have seen" in summary
    )

    Path(out, "summary.md").write_text("my notes")
    with pytest.raises(raycap.InputError, match=r"did not write its summary\.md"):
        raycap.compare(*runs, out=out)


def test_a_users_text_stays_text_in_a_pull_request():
    text = "a|b <img> [x](y) @team #12 http://x.example `c`\n\x00# _z_"
    sections = [Section("", [CheckRow("lost rows", "tripped", note=text)])]
    (row,) = [
        line for line in ci.markdown("", [], sections, {}).decode().split("\n") if "lost" in line
    ]
    assert row.replace("\\|", "").count("|") == 4
    assert not any(live in row for live in (" <", " [", "@team", "#12", "://", " `", " _z"))
    assert "<img>" in ElementTree.fromstring(ci.junit("x", sections)).find(".//failure").get(
        "message"
    )


def test_a_noisy_gate_gets_most_of_the_allowance_for_false_alarms():
    gates = [Gate(metric=name, tolerance=0.02, direction="higher") for name in ("noisy", "precise")]
    changes = {"noisy": Change(10**6, 1, 1, 0.016), "precise": Change(10**6, 1, 1, 0.008)}
    for found, level in zip(judge(gates, changes), (0.008, 0.002), strict=True):
        errors = found["detectable"] / changes[found["metric"]].error
        assert errors == pytest.approx(norm.isf(level) + 1.645, abs=1e-3)


def test_an_export_that_numbers_its_images_afresh_is_paired_by_name(tmp_path):
    names = [f"{n}.jpg" for n in range(len(GOOD))]
    base = scored(tmp_path, "base", GOOD, file_name=names, image_id=range(len(GOOD)))
    said = ["something else", *GOOD[1:]]
    new = scored(tmp_path, "new", said, file_name=names, image_id=range(len(GOOD), 0, -1))
    found = raycap.compare(base, new, out=tmp_path / "out").summary
    assert (found["images"]["paired"], found["images"]["changed"]) == (len(GOOD), 1)
    (row,) = pd.read_parquet(tmp_path / "out/changed.parquet").itertuples()
    assert (row.image_id, row.file_name) == (str(len(GOOD)), "0.jpg")
    assert (row.base, row.new) == (GOOD[0], "something else")
