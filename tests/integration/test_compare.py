"""`compare` on scored pairs, and `nightly` with the trivial captioner."""

import json
import threading
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import raycap
from raycap import storage
from raycap.captioners.interface import Caption
from raycap.errors import InputError
from raycap.metrics.ptb import tokenize
from tests.support.helpers import cli, run_trivial, write_dataset
from tests.support.trivial_captioner import WORDS, DigestCaptioner, TrivialEngine

IMAGES = 200
RANDOM = np.random.default_rng(0)
REFERENCES = [
    " ".join(RANDOM.choice([*WORDS, *(f"thing{n}" for n in range(12))], 8)) for _ in range(IMAGES)
]


def scored(folder, name, wrong_words, ids=range(IMAGES)):
    """A run whose captions are the references with some words spoilt."""
    random, captions = np.random.default_rng(len(name)), []
    for i in ids:
        said = np.array(REFERENCES[i % IMAGES].split(), object)
        said[random.random(8) < wrong_words] = "<b>zebra"
        captions.append(" ".join(said))
    pairs = pd.DataFrame({"image_id": ids, "original": captions, "ablated": "red dog"})
    pairs.to_csv(folder / f"{name}.csv", index=False)
    notes = [{"image_id": i, "caption": REFERENCES[i % IMAGES]} for i in ids]
    (references := folder / f"{name}.json").write_text(json.dumps({"annotations": notes}))
    options = {"captions": references, "metrics": "jaccard"}
    return raycap.score(folder / f"{name}.csv", folder / name, **options).out, captions


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    rates = {"base": 0.1, "alike": 0.1, "much_worse": 0.3}
    return {name: scored(folder, name, rate) for name, rate in rates.items()}


def measure(compared, name):
    return next(m for m in compared.summary["measures"] if m["name"] == name)


def test_a_worse_run_exits_with_1_naming_the_metric(runs):
    done = cli("compare", runs["base"][0], runs["much_worse"][0])
    assert done.returncode == 1 and "TRIPPED" in done.stdout
    assert done.stderr.startswith("raycap: cider fell from") and done.stderr.count("\n") == 1
    page = Path(runs["much_worse"][0], "comparisons/base/compare.html").read_text()
    assert "zebra" in page and "<b>zebra" not in page


def test_an_equal_or_a_better_run_passes(runs):
    assert raycap.compare(runs["base"][0], runs["alike"][0]).passed
    assert raycap.compare(runs["much_worse"][0], runs["base"][0]).passed


def test_values_are_evals_and_the_interval_is_the_paired_one(runs):
    from pycocoevalcap.cider.cider import Cider

    compared = raycap.compare(runs["base"][0], runs["much_worse"][0])
    for name in ("cider", "bleu_4", "rouge_l"):
        assert measure(compared, name)["base"] == pytest.approx(
            raycap.evaluate(runs["base"][0])[name]
        )
    truth = {i: [text] for i, text in enumerate(REFERENCES)}
    base, new = (
        Cider().compute_score(
            truth, {i: [" ".join(tokenize(c))] for i, c in enumerate(runs[n][1])}
        )[1]
        for n in ("base", "much_worse")
    )
    expected = list(stats.ttest_rel(new, base).confidence_interval())
    found = measure(compared, "cider")
    assert (found["low"], found["high"]) == pytest.approx(expected, abs=0.12 * np.ptp(expected))


@pytest.mark.parametrize(
    ("gate", "passes"),
    [
        ({"metric": "cider", "tolerance": 9}, True),
        ({"metric": "CIDEr", "tolerance": 0.1}, False),
        ({"metric": "cider", "direction": "lower"}, True),
        ({"metric": "cider", "direction": "same"}, False),
    ],
)
def test_a_gate_has_a_direction_and_a_tolerance(runs, gate, passes):
    assert raycap.compare(runs["base"][0], runs["much_worse"][0], gates=[gate]).passed == passes


def test_a_loss_within_its_interval_trips_nothing(runs):
    gates = [{"metric": "cider", "direction": "same", "tolerance": 0}]
    compared = raycap.compare(runs["base"][0], runs["alike"][0], gates=gates)
    assert compared.passed and measure(compared, "cider")["difference"] != 0


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"metric": "cidr"}, "did you mean 'cider'"),
        ({"metric": "chair_sentence"}, "needs --instances"),
        ({"metric": "length"}, "give its `direction`"),
        ({"metric": "cider", "tolerence": 1}, "did you mean 'tolerance'"),
    ],
)
def test_a_gate_that_could_never_trip_is_refused(runs, gate, message):
    with pytest.raises(InputError, match=message):
        raycap.compare(runs["base"][0], runs["alike"][0], gates=[gate])


def test_too_few_images_are_said_to_be_and_strangers_are_refused(runs, tmp_path):
    fewer = raycap.compare(runs["base"][0], scored(tmp_path, "fewr", 0.1, range(5))[0]).summary
    assert fewer["images"]["removed"] == IMAGES - 5
    assert "5 images bear on it" in fewer["not_applicable"]["cider"]
    with pytest.raises(InputError, match="no image in common"):
        raycap.compare(runs["base"][0], scored(tmp_path, "other", 0.1, range(900, 920))[0])


@dataclass(frozen=True)
class Mumbling(DigestCaptioner):
    """Says nothing about some of the images."""

    silent_share: float = 0.0

    def _caption(self, view):
        is_silent = view.parts["tile"].digest[7] < 256 * self.silent_share
        return Caption("", (0,), False, (0.0,)) if is_silent else super()._caption(view)


@pytest.fixture
def night(monkeypatch, no_ray):
    monkeypatch.setattr("raycap.execution.monitoring.LINGER_S", 0)

    def run(options, silent_share, **more):
        def resolve(settings, **_):
            engine = TrivialEngine.of(settings, inner=Mumbling(silent_share=silent_share))
            return replace(engine, revision=str(silent_share))

        monkeypatch.setattr("raycap.workflows.regression.nightly.resolve_engine", resolve)
        return raycap.nightly(**options, **more).night

    return run


@pytest.fixture
def webhook():
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-path", posts
        server.shutdown()


def test_small_losses_cannot_pile_up_until_they_are_accepted(tmp_path, night, webhook):
    gates = [{"metric": "empty", "tolerance": 0.3}]
    options = write_dataset(tmp_path, 60) | {"gates": gates, "webhook": webhook[0]}
    options |= {"ablations": "background:blackout", "controls": False}
    first, slipped, again = night(options, 0), night(options, 0.2), night(options, 0.2)
    assert [n["verdict"] for n in (first, slipped, again)] == ["passed"] * 3
    assert again["rows"] == {"made": 0, "reused": first["rows"]["made"]}

    piled = night(options, 0.4)
    assert piled["verdict"] == "regressed"
    assert [reason[:34] for reason in piled["reasons"]] == ["against the anchor run, empty rose"]
    with pytest.raises(InputError, match="needs a folder"):
        night(options | {"images": str(tmp_path / "none")}, 0.4, accept=True)
    assert night(options, 0.4)["compared"] == {"last good": again["name"], "anchor": first["name"]}

    accepted = night(options, 0.4, accept=True)
    after = night(options, 0.4)
    assert (after["verdict"], after["compared"]) == ("passed", {"last good": accepted["name"]})
    verdicts = ["passed"] * 3 + ["regressed", "failed", "regressed", "accepted", "passed"]
    assert [post["verdict"] for post in webhook[1]] == verdicts
    stored = [path for path in Path(options["out"]).rglob("*") if path.is_file()]
    assert not any(b"secret-path" in path.read_bytes() for path in stored)


def test_a_night_is_refused_before_captioning_and_never_runs_twice_at_once(tmp_path, night):
    options = write_dataset(tmp_path, 12)
    with pytest.raises(InputError, match="gate cider: the inputs do not give"):
        night(options | {"captions": None, "gates": [{"metric": "cider"}]}, 0)
    with pytest.raises(InputError, match="6 images bear on it"):
        night(options | {"gates": [{"metric": "jaccard@text:median", "direction": "same"}]}, 0)
    assert not Path(options["out"], "runs").exists()
    with storage.claim(options["out"]), pytest.raises(raycap.RaycapError, match="another"):
        night(options, 0)


def test_object_measures_are_those_of_the_runs_own_summary(tmp_path, no_ray):
    def half_with_sinks(documents):
        notes = documents["instances"]["annotations"]
        notes += [note | {"category_id": 81} for note in notes[::2]]
        for note in documents["captions"]["annotations"]:
            note["caption"] = "A toilet and a sink." if note["image_id"] % 2 else "A toilet."
        documents["captions"]["annotations"] += [{"image_id": 1, "caption": "A dog."}] * 20

    options = write_dataset(tmp_path, 40, half_with_sinks)
    run = run_trivial(options, ablations="keep=toilet:blackout,object=toilet:blackout")
    compared = raycap.compare(run.out, run.out, gates=[{"metric": "prior_reliance"}])
    chair = run.summary["chair"]["captions"]["original"]
    assert compared.passed
    assert measure(compared, "chair_mention")["new"] == pytest.approx(chair["per_mention"]["rate"])
    reliance = measure(compared, "prior_reliance")
    assert reliance["new"] == pytest.approx(run.summary["prior_reliance"]["value"])
    assert (reliance["low"], reliance["high"]) == (0, 0)
