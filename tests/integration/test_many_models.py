"""Sweeps, tables of several runs, stopping early, slices, and a prompt for each image."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import raycap
from raycap.runs.folder import RunFolder
from tests.support.endpoint_server import endpoint
from tests.support.helpers import cli, flags, photo, run_trivial, stored_rows, write_dataset
from tests.support.in_process import in_process
from tests.support.loopback import free_port
from tests.support.trivial_captioner import DigestCaptioner


def sees_text(pixels, prompt=""):
    """The dataset's text box lies here."""
    return f"A {'door' if pixels[8:18, 10:30].max() == 0 else 'sign'} in a room. {prompt[:5]}"


def blind(pixels, prompt=""):
    return "A room."


@pytest.mark.usefixtures("no_ray")
def test_a_sweep_makes_one_table_resumes_and_survives_a_failure(tmp_path):
    options = write_dataset(tmp_path, 24) | {"ablations": "text:blackout", "served_model": "m"}
    with endpoint(blind) as first, endpoint(sees_text) as second:
        models = [first.url, f"http://127.0.0.1:{free_port()}", second.url]
        with pytest.raises(raycap.TooManyFailures, match="1 of 3 runs failed") as failure:
            raycap.sweep(**options, model=models)
        assert ["error" in run for run in failure.value.summary["runs"]] == [False, True, False]
        assert "(failed)" in Path(options["out"], "report.html").read_text()
        asked = first.seen["served"], second.seen["served"]
        found = raycap.sweep(**options, model=models[::2]).summary
        assert (first.seen["served"], second.seen["served"]) == asked

    base, other = found["runs"]
    assert other["verdicts"]["text_over_elsewhere"]["verdict"] == "supported"
    assert base["measures"]["text_sensitivity"]["value"] == 0
    lost = 1 - stored_rows(other["location"]).query("ablation == 'text:blackout'")["jaccard"].mean()
    gap = other["measures"]["text_sensitivity"]["difference"]
    assert gap["value"] == pytest.approx(lost) and 0 < gap["low"] < lost and gap["n"] == 12
    with Path(options["out"], "table.csv").open(encoding="utf-8-sig") as file:
        assert float(list(csv.DictReader(file))[1]["text sensitivity"]) == pytest.approx(lost)


@pytest.mark.usefixtures("no_ray")
def test_several_runs_compare_on_what_they_share_with_corrected_intervals(tmp_path):
    options = write_dataset(tmp_path, 40) | {"ablations": "background:blackout"}
    runs = [run_trivial(options, out=tmp_path / "a/run").out]
    for name, limit in (("b", 30), ("c", 40)):
        runs.append(str(tmp_path / name / "run"))
        with endpoint(sees_text) as server:
            raycap.run(**options | {"out": runs[-1]}, model=server.url, limit=limit)
    done = cli("compare", *runs, "--out", tmp_path / "table")
    assert done.returncode == 0, done.stderr
    assert "On the 30 images that all runs share" in done.stdout and "c/run" in done.stdout
    found = json.loads((tmp_path / "table/compare.json").read_text())
    assert found == raycap.compare(*runs, out=tmp_path / "table").summary

    two = {m["name"]: m for m in raycap.compare(*runs[:2]).summary["measures"]}["cider"]
    gap = found["runs"][1]["measures"]["cider"]["difference"]
    assert gap["value"] == pytest.approx(two["difference"]) and found["comparisons"] == 6
    assert gap["high"] - gap["low"] > 1.2 * (two["high"] - two["low"])
    assert "| b/run |" in (tmp_path / "table/table.md").read_text()
    assert not raycap.compare(*runs, gates=[{"metric": "duplicate", "tolerance": 0.05}]).passed


@pytest.mark.parametrize(("flag", "advice"), [("--model", "raycap sweep"), ("--seed", "once")])
@pytest.mark.usefixtures("no_ray")
def test_run_refuses_a_repeated_flag(tmp_path, flag, advice):
    done = cli("run", "--images", tmp_path, "--out", tmp_path, flag, 1, flag, 2)
    assert done.returncode == 2 and f"{flag} is repeated" in done.stderr and advice in done.stderr
    with pytest.raises(raycap.InputError, match="raycap sweep"):
        raycap.run(images=tmp_path, out=tmp_path, prompt=["a", "b"])


class Sensitive(DigestCaptioner):
    """Its words change when the top left of the image is dark."""

    def _caption(self, view):
        caption = super()._caption(view)
        is_hidden = view.parts["tile"].array[10:16, 9:18].max() == 0
        shift = -len(caption.tokens) * is_hidden * (1 + caption.tokens[0] % 2) - caption.tokens[1]
        return type(caption)("a door" if is_hidden else "a sign", (), False, (shift,))


@pytest.mark.usefixtures("local_ray")
def test_where_it_stops_depends_on_neither_the_workers_nor_a_resume(tmp_path):
    options = write_dataset(tmp_path, 120) | {"until_decided": True, "captions": None}
    options["ablations"] = "text:blackout,all:grey"
    engine = {"inner": Sensitive(), "tiles_per_packet": 8}
    whole = run_trivial(options, engine)
    verdict = next(v for v in whole.summary["verdicts"] if v["name"] == "text_over_elsewhere")
    assert verdict["verdict"] == "supported" and 10 <= verdict["n"] < 30
    rows = stored_rows(whole.out)
    assert rows["ablation"].value_counts().tolist() == [verdict["n"]] * 3
    assert RunFolder(whole.out).finished_study()["rows"]["made"] == len(rows)

    other = options | {"out": tmp_path / "other"}
    with in_process():
        run_trivial(other, engine, limit=8)
        resumed = run_trivial(other, engine | {"tiles_per_packet": 99})
    # Its first 8 images could decide nothing, and so got the `noise` control too.
    found = [verdict | {"noise_floor": None} for verdict in resumed.summary["verdicts"]]
    assert found == whole.summary["verdicts"]
    again = run_trivial(options, engine)
    assert RunFolder(again.out).record()["rows"]["made"] == 0
    assert raycap.write_report(whole.out).summary == again.summary == whole.summary


@pytest.mark.usefixtures("no_ray")
def test_an_endpoint_is_asked_for_no_more_than_the_answer_needs_and_dry_run_counts_it(tmp_path):
    options = write_dataset(tmp_path, 60) | {"ablations": "text:blackout", "captions": None}
    with endpoint(sees_text) as server:
        options |= {"model": server.url}
        before = raycap.dry_run(**options)
        assert (before["captions"], before["seconds"]) == (60 + 30 * 2 + 50, None)
        raycap.run(**options, until_decided=True)
        assert server.seen["served"] == 10 * 4
        raycap.run(**options, until_decided=True)
        assert raycap.dry_run(**options)["captions"] == before["captions"] - 40
        raycap.run(**options)
        assert raycap.dry_run(**options)["captions"] == 0
        assert raycap.dry_run(**options | {"out": tmp_path / "new"})["seconds"] > 0
        assert (
            "Captions to make: 0."
            in cli("run", "--dry-run", *flags({k: v for k, v in options.items() if v})).stdout
        )


@pytest.mark.usefixtures("no_ray")
def test_a_tables_columns_slice_the_results_and_give_each_image_its_question(tmp_path):
    options = write_dataset(tmp_path, 48) | {"ablations": "text:blackout", "by": "Light Source"}
    lines = [
        f"{n};{'day' if n < 25 else 'Night'};{'Which' if n == 3 else ''}" for n in range(1, 49)
    ]
    (table := tmp_path / "table.csv").write_text(
        "\n".join(["Image ID;Light source;Prompt", *lines])
    )
    nights = [photo(n)[-1, -1] for n in range(25, 49)]

    def caption(pixels, prompt):
        is_night = any(np.array_equal(pixels[-1, -1], corner) for corner in nights)
        return blind(pixels) if is_night else sees_text(pixels, prompt)

    with endpoint(caption) as server:
        with pytest.raises(raycap.InputError, match="no image has a value for 'light_source'"):
            raycap.run(**options, model=server.url)
        result = raycap.run(**options, model=server.url, groups=table)
        assert result.summary["groups"] == {"A": 24, "B": 12, "C": 12}
        (sliced,) = result.summary["slices"]
        found = {one["value"]: one["verdicts"][0] for one in sliced["slices"]}
        assert (found["day"]["verdict"], found["day"]["n"]) == ("supported", 12)
        assert found["Night"]["effect"] == 0 and sliced["verdict_tests"][0]["p_adjusted"] < 0.001

        rows = stored_rows(result.out)
        assert set(rows["image_id"][rows["ablated"].str.endswith("Which", na=False)]) == {"3"}
        assert rows.query("image_id == '3'")["original"].str.endswith("Which").all()
        table.write_text(table.read_text().replace("Which", "Where"))
        raycap.run(**options, model=server.url, groups=table)
    assert RunFolder(result.out).record()["rows"]["made"] == (rows["image_id"] == "3").sum()
