"""Nights of a user's own class, whose weights raycap cannot see."""

import hashlib
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

import raycap
from raycap.errors import InputError, TooManyFailures
from raycap.runs.folder import RunFolder
from tests.support.endpoint_server import endpoint
from tests.support.helpers import cli, encoded, flags, photo, run_trivial, write_dataset


class Weighted:
    """Its weights are a word in the file that its prompt names."""

    def caption(self, images, prompt):
        weights = Path(prompt).read_text()
        return [self._one(weights, hashlib.sha256(i.tobytes()).hexdigest()) for i in images]

    def _one(self, weights, digest):
        if weights == "half" and digest[0] < "8":
            raise ValueError("no")
        good = f"a w{digest[:2]} beside a w{digest[2:4]}"
        return {
            "empty": "",
            "same": "A photo.",
            "errors": f"Error: request {digest[:4]} failed",
            "other": f"an x{digest[4:8]}",
            "noisy": f"{good} {random.randrange(99)}",
        }.get(weights, good)


@pytest.fixture
def options(tmp_path, monkeypatch):
    """A study with no references, of a class with good weights."""
    monkeypatch.setattr("raycap.execution.monitoring.LINGER_S", 0)
    (weights := tmp_path / "weights").write_text("good")
    found = {k: v for k, v in write_dataset(tmp_path, 30).items() if k not in ("captions", "text")}
    found |= {"model": f"{__file__}:Weighted", "model_version": "1", "prompt": str(weights)}
    return found | {"ablations": "background:blackout"}


def put(options, weights):
    Path(options["prompt"]).write_text(weights)


@pytest.mark.usefixtures("no_ray")
def test_images_that_come_and_go_are_counted_and_other_weights_are_seen(options):
    first = raycap.nightly(**options)
    assert first.passed and "| length |" in Path(options["out"], "summary.md").read_text()
    for n in range(5):
        Path(options["images"], f"new{n}.png").write_bytes(encoded(photo(100 + n)))
    Path(options["images"], "000000000001.png").unlink()
    second = raycap.nightly(**options)
    found = second.comparisons["last good"]
    assert second.passed and second.night["rows"] == {"made": 5, "reused": 58}
    assert (found["images"]["added"], found["images"]["removed"]) == (5, 1)
    assert "a class" in found["not_applicable"]["truncated"]
    assert raycap.nightly(**options, limit=20).passed

    put(options, "empty")
    night = raycap.nightly(**options, limit=20).night
    assert (night["verdict"], night["rows"]["reused"]) == ("regressed", 0)
    assert "20 of 20 sampled images now get another caption" in night["model_changed"]
    summary = Path(options["out"], "summary.md").read_text()
    assert "the model has changed" in summary and "empty rose from 0.000 to 1.000" in summary


@pytest.mark.usefixtures("no_ray")
def test_the_command_prints_a_first_nights_values_and_no_table_twice(options):
    first = cli("nightly", *flags(options), module="tests.support.in_process")
    assert first.returncode == 0 and "length" in first.stdout and "health: empty" in first.stdout
    raycap.nightly(**options)
    third = cli("nightly", *flags(options), module="tests.support.in_process").stdout
    assert third.count("Against") == third.count("lost rows") == 1 and "and the anchor run" in third


@pytest.mark.parametrize(
    ("weights", "reason"),
    [("empty", "are empty"), ("same", "one and the same"), ("errors", "error message")],
)
@pytest.mark.usefixtures("no_ray")
def test_an_unhealthy_first_night_fails_and_is_no_anchor(options, weights, reason):
    put(options, weights)
    result = raycap.nightly(**options)
    assert result.night["verdict"] == "failed" and reason in result.night["reasons"][0]
    assert RunFolder(options["out"]).read_json("history.json")["anchor"] is None
    assert ElementTree.parse(f"{options['out']}/junit.xml").find(".//failure") is not None


@pytest.mark.usefixtures("local_ray")
def test_a_first_night_on_which_half_the_rows_fail_is_no_anchor(options):
    put(options, "half")
    with pytest.raises(TooManyFailures):
        raycap.nightly(**options, limit=10)
    history = RunFolder(options["out"]).read_json("history.json")
    assert (history["nights"][0]["verdict"], history["anchor"]) == ("failed", None)
    error = ElementTree.parse(f"{options['out']}/junit.xml").find(".//error")
    assert "images failed" in error.get("message")


@pytest.mark.usefixtures("no_ray")
def test_a_run_is_never_one_study_of_two_models(options):
    raycap.run(**options, limit=6)
    before = RunFolder(options["out"]).record()
    put(options, "other")
    with pytest.raises(InputError, match=r"another model \(6 of 6 .* choose a new --out"):
        raycap.run(**options)
    assert RunFolder(options["out"]).record() == before
    put(options, "good")
    assert raycap.run(**options).summary["rows"]["ok"] == 60


@pytest.mark.usefixtures("no_ray")
def test_an_endpoint_may_be_noisy_but_not_another_model(options, tmp_path):
    weights = ["noisy"]

    def caption(pixels, _):
        return Weighted()._one(weights[0], hashlib.sha256(pixels.tobytes()).hexdigest())

    with endpoint(caption) as server:
        options |= {"model": server.url, "controls": False}
        raycap.run(**options, limit=10)
        assert raycap.run(**options, limit=12).summary["rows"]["ok"] == 12
        weights[0] = "other"
        raycap.run(**options | {"out": tmp_path / "next"}, limit=12, reuse=options["out"])
    assert RunFolder(tmp_path / "next").record()["rows"] == {"kept": 0, "reused": 0, "made": 12}


def test_a_checkpoint_is_asked_again_only_once_its_code_has_changed(tmp_path, no_ray, monkeypatch):
    options, asked = write_dataset(tmp_path), []
    monkeypatch.setattr("raycap.workflows.study.probing._change", lambda *_: asked.append(1))
    run_trivial(options, limit=1)
    run_trivial(options, limit=2)
    run_trivial(options, out=tmp_path / "copy", limit=2, reuse=options["out"])
    assert not asked
    record = Path(options["out"], "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"captioning_code": "older"}))
    for limit, times in ((2, 0), (3, 1), (4, 1)):
        run_trivial(options, limit=limit)
        assert len(asked) == times
