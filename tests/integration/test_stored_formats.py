"""What a released raycap stored must open in every later one. Never rewrite tests/stored."""

import os
import shutil

import pytest
import torch

import raycap
from raycap.captioners.small.design import Design
from raycap.captioners.small.network import Network, Packed
from raycap.captioners.small.trained import read_weights
from raycap.nn.files import ModelFiles
from raycap.runs.folder import RunFolder
from raycap.web import history as explorer
from raycap.workflows.regression.history import History
from raycap.workflows.regression.report.trend import trend_page
from tests.support.helpers import run_trivial, stored_rows
from tests.support.loopback import REPOSITORY

MODIFIED_NS = 1_700_000_000 * 10**9


@pytest.fixture
def version_1(tmp_path):
    folder = shutil.copytree(REPOSITORY / "tests/stored" / "v1", tmp_path / "v1")
    for image in folder.glob("images/*"):
        os.utime(image, ns=(MODIFIED_NS, MODIFIED_NS))
    return folder


def test_a_run_and_its_priors_open(version_1):
    rows = stored_rows(version_1 / "run")
    dogs = rows.drop_duplicates("image_id")["original"].str.contains("dog").sum()
    assert raycap.count_priors(version_1 / "run/priors/original").counts["dog"] == dogs
    summary = raycap.write_report(version_1 / "run").summary
    assert (summary["groups"], summary["rows"]["ok"]) == ({"A": 1, "C": 1}, 12)


def test_its_captions_are_not_paid_for_again(version_1, monkeypatch, no_ray):
    monkeypatch.delattr("raycap.execution.job.make_rows")
    options = {kind: version_1 / f"{kind}.json" for kind in ("text", "instances", "captions")}
    options |= {"images": version_1 / "images", "out": version_1 / "new", "metrics": "jaccard"}
    options["ablations"] = [
        n for n in RunFolder(version_1 / "run").record()["ablations"] if n != "noise"
    ]
    result = run_trivial(options, reuse=version_1 / "run")
    assert RunFolder(result.out).record()["rows"] == {"kept": 0, "reused": 12, "made": 0}
    assert stored_rows(result.out)["ablated"].equals(stored_rows(version_1 / "run")["ablated"])


def test_a_nightly_history_goes_on(version_1):
    with (folder := RunFolder(version_1 / "nightly")).writing():
        history = History(folder)
        assert history.baselines() == {"last good": "2027-01-04.2", "anchor": "2027-01-04"}
        history.begin()
    assert b"regressed" in trend_page("nightly", history.nights, history.anchor)


def test_a_trained_models_weights_give_the_same_likelihood(version_1):
    design = Design.read(files := ModelFiles.resolve(str(version_1 / "model")))
    (network := Network(design).eval()).load_state_dict(read_weights(files))
    text = Packed.of([[design.tokens("A red dog.")]], "cpu")
    loss = network(text, torch.arange(8.0).sin().view(1, 2, 4)).sum().item()
    assert loss == pytest.approx(13.5453, abs=1e-3)


def test_the_explorers_history_opens(version_1):
    history = explorer.History(str(version_1 / "explorer.sqlite"))
    (entry,) = history.entries("a browser", 0)
    assert (entry["caption"], history.photo("a browser", entry["id"])) == ("A dog.", b"pixels")
    assert history.results("a browser", entry["id"]) == [{"kind": "hide", "caption": "A wall."}]
