import csv
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import raycap
from raycap.report.pairs import mark_changes
from raycap.report.tables import Ranged, Table
from tests.support.helpers import cli
from tests.support.loopback import PATIENCE_S

HOSTILE = "=1+1 <img src=x onerror=alert(1)></script> $_{x}$ 50% & \\input{a}"


@pytest.fixture
def open_report(browser):
    page, troubles = browser.new_context(offline=True).new_page(), []
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))
    page.set_default_timeout(1000 * PATIENCE_S)
    yield lambda report: page.goto(Path(report).as_uri()) and page
    assert not troubles


def download(page, name):
    with page.expect_download() as event:
        page.click(f"a[download='{name}']")
    return event.value.path().read_text("utf-8-sig")


def test_the_demo_with_the_real_model_in_a_browser(tmp_path, open_report):
    done = cli("demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "6 images (A 2, B 2, C 2), 0 failed" in done.stdout
    assert all(
        line[0].isdigit() or line.startswith("Fetching and") for line in done.stderr.splitlines()
    )
    rows = pd.read_parquet(tmp_path / "results").set_index(["image_id", "ablation"])
    assert not rows.xs("noise", level=1)["changed"].any()
    assert (
        rows.loc["5", "text:blackout"]["logprob_drop"]
        > rows.loc["5", "shifted:blackout"]["logprob_drop"]
    )

    page = open_report(tmp_path / "report.html")
    assert page.locator("h2").first.inner_text() == "Verdicts"
    assert page.eval_on_selector_all("figure img", "all => all.every(i => i.naturalWidth > 0)")
    page.select_option("select[name=group]", "C")
    page.select_option("select[name=ablation]", "text:blackout")
    shown = page.locator("#cards .card:visible")
    assert shown.count() == 2 and shown.locator("img").count() == 4
    assert shown.locator("del").count() > 0
    exported = list(csv.DictReader(download(page, "results.csv").splitlines()))
    cell = next(r for r in exported if (r["group"], r["ablation"]) == ("all", "text:blackout"))
    assert float(cell["jaccard"]) == pytest.approx(
        rows.xs("text:blackout", level=1)["jaccard"].mean(), abs=1e-6
    )
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    shutil.rmtree(tmp_path / "demo-data" / "images")
    assert open_report(raycap.write_report(tmp_path).report).locator("#cards .card").count() > 0


def test_users_text_stays_text(tmp_path, open_report):
    columns = {
        "file_name": [f"{HOSTILE}{n}" for n in range(3)],
        "group": HOSTILE,
        "ablation": HOSTILE,
    }
    pd.DataFrame(columns | {"original": HOSTILE, "ablated": "a cat"}).to_csv(
        tmp_path / "p.csv", index=False
    )
    page = open_report(raycap.score(tmp_path / "p.csv", tmp_path / "out", metrics="jaccard").report)
    page.select_option("select[name=group]", HOSTILE)
    assert HOSTILE in page.locator("#cards .card:visible .pair").first.inner_text()
    assert page.locator("img[src=x]").count() == 0
    assert list(csv.reader(download(page, "results.csv").splitlines()))[1][1] == f"'{HOSTILE}"
    assert r"\$\_\{x\}\$ 50\% \& \textbackslash{}input\{a\}" in download(page, "results.tex")
    assert HOSTILE[:30] in "".join(
        ElementTree.fromstring(download(page, "results.svg").encode()).itertext()
    )


def test_exports_keep_numbers_as_numbers():
    table = Table("t", ["name", "mean"], [["a", Ranged(-0.5, -1.0, 0.25)], ["b", Ranged(None)]])
    assert table.csv().splitlines() == ["name,mean,mean low,mean high", "a,-0.5,-1.0,0.25", "b,,,"]
    assert r"a & -0.500 {[}-1.000, 0.250] \\" in table.latex()


def test_changed_words_are_marked():
    before, after = mark_changes("A red bus.", "a big blue bus.")
    assert [text for text, changed in before + after if changed] == ["red ", "big blue "]
