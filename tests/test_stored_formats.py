"""What a released raycap stored must open in every later one. Never rewrite tests/stored."""

import os
import shutil
from pathlib import Path

import pytest

import raycap
from raycap.runs.folder import RunFolder
from tests.helpers import run_trivial, stored_rows

MODIFIED_NS = 1_700_000_000 * 10**9


@pytest.fixture
def version_1(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "v1", tmp_path / "v1")
    for image in folder.glob("images/*"):
        os.utime(image, ns=(MODIFIED_NS, MODIFIED_NS))
    return folder


def test_a_run_and_its_priors_open(version_1):
    rows = stored_rows(version_1 / "run")
    dogs = rows.drop_duplicates("image_id")["original"].str.contains("dog").sum()
    assert raycap.count_priors(version_1 / "run/priors/original").counts["dog"] == dogs
    summary = raycap.write_report(version_1 / "run").summary
    assert (summary["groups"], summary["rows"]["ok"]) == ({"A": 1, "C": 1}, 12)


def test_its_captions_are_not_paid_for_again(version_1, monkeypatch):
    monkeypatch.delattr("raycap.pipelines.study.make_rows")
    options = {kind: version_1 / f"{kind}.json" for kind in ("text", "instances", "captions")}
    options |= {"images": version_1 / "images", "out": version_1 / "new", "metrics": "jaccard"}
    result = run_trivial(options, reuse=version_1 / "run")
    assert RunFolder(result.out).record()["rows"] == {"kept": 0, "reused": 12, "made": 0}
    assert stored_rows(result.out)["ablated"].equals(stored_rows(version_1 / "run")["ablated"])
