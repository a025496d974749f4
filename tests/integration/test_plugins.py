"""Users' own regions, fills, metrics, verdicts and captioners."""

import json
import sys

import numpy as np
import pytest
from scipy import stats

import raycap
from raycap.ablation.regions import REGIONS
from raycap.execution.cluster import ray_session
from raycap.runs.folder import RunFolder
from tests.support.helpers import (
    assert_same_rows,
    documented_plugin,
    in_order,
    photo,
    write_dataset,
)
from tests.support.in_process import in_process, run_in_process
from tests.support.own_captioners import Brightness, Scored

pytestmark = pytest.mark.usefixtures("local_ray")

MORE = """
import numpy as np
import raycap

def half(start):
    def region(pixels, image):
        mask = np.zeros(pixels.shape[:2], bool)
        mask[start : start + 20] = True
        return None if image.image_id == "1" else mask
    return region

raycap.register_region("upper", control=half(40))(half(0))

@raycap.register_fill("static")
def static(pixels, mask, rng):
    return rng.integers(0, 255, pixels.shape, np.uint8)

@raycap.register_verdict("upper_matters", "The top matters")
def upper_matters(rows):
    return 1 - rows.query("ablation == 'upper:static'")["jaccard"]

@raycap.register_captioner("says")
class Says:
    def __init__(self, model):
        self.word = model

    def caption(self, images, prompt):
        return [f"{self.word} {int(np.asarray(i)[:20].mean()) // 8}" for i in images]
"""


def counts(result):
    return RunFolder(result.out).record()["rows"]


def test_a_plugins_source_is_in_its_rows_keys_and_a_run_opens_without_it(tmp_path, no_ray):
    plugin, _ = documented_plugin(tmp_path)
    options = write_dataset(tmp_path) | {"plugins": plugin, "metrics": "longer"}
    options |= {"ablations": "top:invert,all:blackout", "controls": False}
    options["model"] = "tests.support.own_captioners:Brightness"
    before = raycap.run(**options).rows()
    plugin.write_text(
        plugin.read_text().replace("255 - ", "250 - ").replace("return len(", "return 9 + len(")
    )
    result = raycap.run(**options)
    assert counts(result) == {"kept": 4, "reused": 0, "made": 4}
    longer = [
        in_order(rows).query("ablation == 'all:blackout'")["longer"]
        for rows in (before, result.rows())
    ]
    assert (longer[1] - longer[0]).tolist() == [9] * 4

    plugin.write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    summary = raycap.write_report(result.out).summary
    assert all("longer" in cell["metrics"] for cell in summary["results"])
    measures = raycap.compare(result.out, result.out).summary["measures"]
    assert "longer@top:invert" in {measure["name"] for measure in measures}
    with pytest.raises(raycap.InputError, match="unknown region 'top'"):
        raycap.run(**options | {"plugins": None, "metrics": "jaccard"})
    assert not (tmp_path / "imported").exists()


def test_a_control_a_verdict_and_a_kind_of_captioner(tmp_path):
    (plugin := tmp_path / "more.py").write_text(MORE)
    options = write_dataset(tmp_path, 12) | {"plugins": plugin, "ablations": "upper:static"}
    result = raycap.run(**options, model="says://cat")
    rows = in_order(result.rows())
    assert rows["original"].str.startswith("cat ").all()
    assert rows.query("status == 'skipped'")["image_id"].tolist() == ["1", "1"]
    assert not rows.query("ablation == 'upper_control:static'")["changed"].any()
    lost = 1 - rows.query("ablation == 'upper:static'")["jaccard"].dropna()
    effect = result.summary["text_effects"][0]
    assert (effect["control"], effect["n"]) == ("upper_control:static", 11)
    assert effect["metrics"]["jaccard"]["mean"] == pytest.approx(-lost.mean())
    (verdict,) = (v for v in result.summary["verdicts"] if v["name"] == "upper_matters")
    oracle = stats.ttest_1samp(lost, 0)
    assert (verdict["effect"], verdict["p"]) == pytest.approx((lost.mean(), oracle.pvalue))
    with in_process():
        again = raycap.run(**options | {"out": tmp_path / "again"}, model="says://cat")
    assert_same_rows(again.rows(), rows)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "return mask",
            "return mask[1:]",
            r"region 'top' failed .* bool \(63, 96\), where bool \(64",
        ),
        ("return 255 - pixels", "return 1 / 0", "fill 'invert' failed .ZeroDivisionError"),
        ("return len(ablated.split()) - ", "return 'a' * ", "metric 'longer' failed .* 'aaa"),
    ],
)
def test_a_faulty_plugin_is_one_line_that_names_it(tmp_path, monkeypatch, old, new, message):
    if "fill" not in message:  # one case shows that the message comes out of an actor
        run_in_process(monkeypatch)
    plugin, ablations = documented_plugin(tmp_path)
    plugin.write_text(plugin.read_text().replace(old, new))
    options = write_dataset(tmp_path, 1) | {"plugins": plugin, "metrics": "longer"}
    with pytest.raises(raycap.InputError, match=message):
        raycap.run(**options, ablations=ablations, model=Brightness)


def test_a_notebooks_function_and_region_and_an_object_that_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(REGIONS, "parts", dict(REGIONS.parts))
    monkeypatch.setattr(REGIONS, "origins", {})
    cell = {"__name__": "__main__", "raycap": raycap, "np": np}
    monkeypatch.setattr(sys.modules["__main__"], "__file__", None, raising=False)
    exec(
        "@raycap.register_region('bright')\n"
        "def bright(pixels, image): return pixels[..., 0] > 100\n"
        "def black(images, prompt): return [str((np.array(i) == 0).all(2).sum()) for i in images]",
        cell,
    )
    options = write_dataset(tmp_path, 2) | {"ablations": "bright:blackout", "controls": False}
    rows = in_order(raycap.run(**options, model=cell["black"]).rows())
    assert rows["ablated"].tolist() == [str((photo(i)[..., 0] > 100).sum()) for i in (1, 2)]
    assert rows["logprob_drop"].isna().all()

    with in_process():
        options |= {"out": tmp_path / "s", "ablations": "all:blackout"}
        result = raycap.run(**options, model=Scored())
    means = np.array([photo(i)[:20].mean() for i in (1, 2)])
    assert in_order(result.rows())["logprob_drop"].tolist() == pytest.approx(means // 1 - means % 1)
    assert json.loads((tmp_path / "s/run.json").read_text())["spec"]["model"] == "python:Scored"


def test_a_ray_that_the_user_started_is_not_patched(monkeypatch):
    from ray._private import worker

    monkeypatch.setattr(worker, "print_to_stdstream", theirs := object())
    with ray_session(None):
        assert worker.print_to_stdstream is theirs
