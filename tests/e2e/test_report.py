import csv
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from playwright.sync_api import expect

import raycap
from raycap.report.pairs import mark_changes
from raycap.report.tables import PValue, Ranged, Table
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


@pytest.mark.slow
def test_the_demo_finds_that_the_real_model_reads(tmp_path):
    done = cli("demo", "--out", tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("The model reads."), done.stderr
    assert all(
        line[0].isdigit() or line.startswith("Fetching and") for line in done.stderr.splitlines()
    )


def test_the_demo_in_a_browser(tmp_path, open_report, monkeypatch):
    monkeypatch.setenv("TRIVIAL_IN_PROCESS", "1")
    done = cli("demo", "--out", tmp_path, module="tests.support.trivial_captioner")
    assert done.returncode == 0 and "11 images (A 6" in done.stdout, done.stderr
    rows = pd.read_parquet(tmp_path / "results")
    assert len(rows) + rows["image_id"].nunique() <= 46

    page = open_report(tmp_path / "report.html")
    assert done.stdout.partition(".")[0] in page.locator("#answer").inner_text()
    assert page.locator("#answer .card img").count() == 2
    explained = page.locator("dt").all_inner_texts()
    assert {"Holm", "shifted:", ":inpaint", "C"} <= set(explained)
    assert len(explained) == len(set(explained))
    assert page.eval_on_selector_all("figure img", "all => all.every(i => i.naturalWidth > 0)")
    page.select_option("select[name=group]", "C")
    page.select_option("select[name=ablation]", "text:inpaint")
    shown = page.locator("#cards .card:visible")
    assert shown.count() == 3 and shown.locator("img").count() == 6
    exported = list(csv.DictReader(download(page, "results.csv").splitlines()))
    cell = next(r for r in exported if (r["group"], r["ablation"]) == ("all", "text:inpaint"))
    mean = rows.query("ablation == 'text:inpaint'")["jaccard"].mean()
    assert float(cell["jaccard"]) == pytest.approx(mean)

    (tmp_path / "other.html").write_text("Elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("select[name=group]")).to_have_value("C")
    expect(shown).to_have_count(3)
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.locator("figure img").first.bounding_box()["width"] > 800
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")

    shutil.rmtree(tmp_path / "demo-data" / "images")
    assert open_report(raycap.write_report(tmp_path).report).locator("#cards .card").count() > 0


def test_a_large_report_says_what_it_leaves_out_and_has_one_sign(tmp_path, open_report):
    names = ["text:blackout", "shifted:blackout", *(f"object=thing {n}:grey" for n in range(60))]
    rows = [
        (
            image,
            "ABC"[image % 3],
            name,
            "a red bus",
            "a red bus" if "shift" in name else f"a {image}",
        )
        for image in range(12)
        for name in names
    ]
    columns = ["image_id", "group", "ablation", "original", "ablated"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "pairs.csv", index=False)
    result = raycap.score(tmp_path / "pairs.csv", tmp_path / "out", metrics="jaccard")
    page = open_report(result.report)
    assert "shows 120 of 744" in page.locator("#gallery").inner_text()
    assert [page.locator(f"#cards [data-group={g}]").count() for g in "ABC"] == [40, 40, 40]
    assert "It shows 24 of 62" in page.locator("figcaption").first.inner_text()
    effect = next(csv.DictReader(download(page, "text_effects.csv").splitlines()))["Jaccard lost"]
    assert float(effect) == result.summary["verdicts"][0]["effect"] == 1
    assert all(-1 <= (v["low"] or 0) <= (v["high"] or 0) <= 1 for v in result.summary["verdicts"])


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
    table = Table("t", ["p", "share"], [[PValue(6e-11), Ranged(0.5, 0.2, 0.8, True, 12)]])
    assert table.csv().splitlines() == [
        "p,share,share low,share high,share of",
        "6e-11,0.5,0.2,0.8,12",
    ]
    assert r"6.0e-11 & 50.0\% {[}20.0\%, 80.0\%] of 12" in table.latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(tmp_path):
    rows = [[HOSTILE, Ranged(-0.5, -1.0, 0.25), PValue(0)], ["[a] * ~ ^ # | “é”", None, 3]]
    table = Table("t", ["token_shift", "95% & more", "p"], rows).latex()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{table}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "paper.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, input="", capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout


def changes(*captions):
    return [text.strip() for side in mark_changes(*captions) for text, changed in side if changed]


def test_changed_words_are_marked():
    assert changes("A red bus.", "a big blue bus.") == ["red", "big blue"]
    assert changes("Signs for Greenwich and Vesey.", "Signs for Vesey and Main.") == [
        "Greenwich and",
        "and Main",
    ]
    assert changes("A dog, a cat", "A cat, a dog")


def test_a_long_caption_is_shortened_around_its_change():
    start = "So it goes on. " * 200
    assert changes(f"{start}Exit. {start}", f"{start}Door. {start}") == ["Exit", "Door"]
    assert "[…]" in mark_changes(start, "")[0][0][0] and len(mark_changes(start, "")[0][0][0]) < 600
