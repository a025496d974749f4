"""The explorer, in a real browser with the real models, and over HTTP with a slow captioner."""

import hashlib
import os
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
from playwright.sync_api import expect
from skimage import data as photos

import raycap
from raycap.web.browsing import BrowsedRun, Selection
from raycap.web.edits import Hiding, hidden
from raycap.web.guard import Guard
from raycap.web.history import History
from tests.support.explorer import explorer
from tests.support.helpers import encoded, photo, run_trivial, write_dataset
from tests.support.in_process import in_process
from tests.support.loopback import PATIENCE_S, REPOSITORY, free_port, wait_for
from tests.support.random_models import save_tiny
from tests.support.scenes import signed_cat

TOKEN = "a-token-of-some-length"
NAME = "<img src=x onerror=alert(1)>.png"
expect.set_options(timeout=1000 * PATIENCE_S)


def upload(page, *images):
    files = [{"name": NAME, "mimeType": "image/png", "buffer": encoded(image)} for image in images]
    page.get_by_label("Drop or choose").set_input_files(files)


def test_upload_hide_restart_and_browse_in_a_browser(browser, tmp_path):
    options = write_dataset(tmp_path, 8)
    with in_process():
        run_trivial(options)
    serving = [
        "--port",
        free_port(),
        "--history",
        tmp_path / "history.sqlite",
        "--run",
        options["out"],
    ]
    page, troubles = browser.new_page(), []
    page.set_default_timeout(1000 * PATIENCE_S)
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on(
        "request",
        lambda r: r.url.startswith(("http://127.0.0.1", "data:")) or troubles.append(r.url),
    )
    page.add_init_script("speechSynthesis.speak = (said) => { window.spoken = said.text }")

    with explorer(*serving, "--model", save_tiny("idefics3", tmp_path / "model")) as url:
        page.goto(url)
        upload(page, signed_cat())
        expect(word := page.locator("#caption button").first).to_be_visible()
        page.locator("#speak").press("Enter")
        caption = page.locator("#caption").text_content()
        assert page.evaluate("spoken") == caption
        expect(page.get_by_label("text “FEED ME”")).to_be_visible()
        page.get_by_label("cat", exact=True).press("Space")
        page.get_by_role("button", name="Hide and caption").press("Enter")
        expect(page.locator("#results ins, #results del").first).to_be_visible()
        frame = page.locator("#image")
        frame.drag_to(
            frame,
            source_position={"x": 10, "y": 10},
            target_position={"x": 90, "y": 60},
            force=True,
        )
        expect(page.locator("#boxes .chosen")).to_have_text("your box")
        word.click()
        expect(page.locator("#heat")).to_contain_text(
            f"“{word.text_content()}” depends most on row"
        )
        upload(page, photos.coffee(), photos.rocket())
        expect(page.locator("#sentences li")).to_have_count(2)

    with explorer(*serving, "--model", f"{__file__}:Slow") as url:
        page.goto(f"{url}/?again#history")
        expect(page.locator("#entries li")).to_have_count(2)
        (stranger := browser.new_page()).goto(f"{url}/#history", timeout=1000 * PATIENCE_S)
        expect(stranger.locator("#status")).to_have_text("There is nothing here yet.")
        address = page.locator("#entries img").last.get_attribute("src")
        assert (
            page.request.get(url + address).status,
            stranger.request.get(url + address).status,
        ) == (200, 404)
        page.get_by_role("button", name=f"Open {NAME}", exact=True).click()
        expect(page.locator("#caption")).to_have_text(caption)
        expect(page.locator("#results li")).to_have_count(1)
        expect(page.locator("#results small")).to_contain_text("blackout on the box at x")
        expect(page.locator("#heat")).to_contain_text("depends most on row")
        page.get_by_role("link", name="History").click()
        page.get_by_role("button", name=f"Delete {NAME}", exact=True).click()
        expect(page.locator("#entries li")).to_have_count(1)

        page.get_by_role("link", name="Runs").click()
        expect(page.locator("#count")).to_have_text("Rows 1 to 20 of 72")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#count")).to_have_text("Rows 21 to 40 of 72")
        page.locator("#filters [name=word]").fill("nowhere")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#count")).to_have_text("No row fits.")
        page.go_back()
        page.reload()
        expect(page.locator("#count")).to_have_text("Rows 21 to 40 of 72")
        page.locator("[name=group]").select_option("C")
        page.locator("[name=ablation]").select_option("text:blackout")
        expect(page.locator("#count")).to_have_text("Rows 1 to 2 of 2")
        expect(page.locator("#rows img").nth(1)).to_have_js_property("naturalWidth", 96)
        page.get_by_role("button", name="Enlarge").first.click()
        assert page.locator("#large img").first.bounding_box()["width"] > 400
    assert not troubles
    assert caption.encode() not in (tmp_path / "history.sqlite").read_bytes()


class Slow:
    def caption(self, images, prompt):
        wait_for(lambda: not Path(os.environ.get("HOLD_FILE", "no such file")).exists())
        return [
            f"{hashlib.sha256(image.tobytes()).hexdigest()} of {len(images)}" for image in images
        ]


@pytest.fixture(scope="module")
def hold(tmp_path_factory):
    """While this file exists, the captioner of `guarded` gives no answer."""
    return tmp_path_factory.mktemp("guarded") / "hold"


@pytest.fixture(scope="module")
def guarded(hold):
    history = hold.with_name("history.sqlite")
    serving = [
        "--port",
        free_port(),
        "--history",
        history,
        "--queue",
        6,
        "--model",
        f"{__file__}:Slow",
    ]
    with explorer(*serving, RAYCAP_SERVE_TOKEN=TOKEN, HOLD_FILE=str(hold)) as url:
        yield url


def post(url, data, **headers):
    headers = {"Authorization": f"Bearer {TOKEN}"} | headers
    return requests.post(
        f"{url}/api/caption", files={"image": data}, headers=headers, timeout=PATIENCE_S
    )


def test_requests_are_batched_and_a_full_queue_answers_503(guarded, hold):
    hold.touch()
    with ThreadPoolExecutor(12) as pool:
        waiting = [pool.submit(post, guarded, encoded(photo(n))) for n in range(12)]
        wait_for(lambda: sum(answer.done() for answer in waiting) == 6)
        assert requests.get(f"{guarded}/healthz", timeout=PATIENCE_S).ok
        hold.unlink()
        answers = [answer.result() for answer in waiting]
    assert {answer.status_code for answer in answers} == {200, 503}
    said = {n: a.json()["caption"].split() for n, a in enumerate(answers) if a.ok}
    assert all(
        words[0] == hashlib.sha256(photo(n).tobytes()).hexdigest() for n, words in said.items()
    )
    assert max(int(words[-1]) for words in said.values()) > 1


def test_a_program_hides_and_writes_by_the_id_that_it_is_given(guarded, hold):
    entry = post(guarded, encoded(pixels := photo(1, 400, 300))).json()["id"]

    def ask(tool, **body):
        headers, url = {"Authorization": f"Bearer {TOKEN}"}, f"{guarded}/api/photos/{entry}/{tool}"
        return requests.post(url, json=body, headers=headers, timeout=PATIENCE_S)

    pixels[:30, :20] = 0
    assert (
        hashlib.sha256(pixels).hexdigest() in ask("hide", boxes=[[0, 0, 20, 30]]).json()["caption"]
    )
    found = ask("write", word="pizza", box=[10, 10, 200, 50]).json()
    assert found["boxes"] == [[10, 10, 200, 50]] and not found["mentioned"]
    assert found["caption"] != found["scrambled"]["caption"]
    assert "too small" in ask("write", word="pizza", box=[0, 0, 9, 3]).json()["detail"]
    assert History(str(hold.with_name("history.sqlite"))).photo("", entry) is None


LINES = [{"label": f"LINE {n}", "score": 1, "box": [150, 100 + 9 * n, 40, 8]} for n in range(6)]


@pytest.fixture
def phone(browser, guarded):
    """Signed in, with a photo open that has small boxes close together."""
    context = browser.new_context(viewport={"width": 390, "height": 700}, has_touch=True)
    (page := context.new_page()).set_default_timeout(1000 * PATIENCE_S)
    regions = {"objects": [{"label": "wall", "score": 1, "box": [0, 0, 400, 300]}], "text": LINES}
    page.route("**/regions", lambda route: route.fulfill(json=regions))
    page.goto(guarded)
    page.get_by_label("token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#sign-in")).to_be_hidden()
    upload(page, photo(1, 400, 300))
    expect(page.locator("#boxes div")).to_have_count(7)
    # The labels find their places only once the photo has its size.
    expect(page.locator("#image")).to_have_js_property("naturalWidth", 400)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page


def test_a_label_chooses_its_own_box_and_scrolling_keeps_the_choice(phone):
    labels = phone.locator("#boxes span:visible").all_inner_texts()
    assert len(labels) > 4
    for label in labels:
        phone.locator("#boxes span", has_text=label).click()
        expect(phone.locator("#boxes .chosen")).to_have_text(label)
    frame, touch = phone.locator("#image").bounding_box(), phone.context.new_cdp_session(phone)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 4, "touchEnd"]):
        point = {"x": frame["x"] + 50 + 3 * step, "y": frame["y"] + 200 - 30 * step}
        points = [] if kind == "touchEnd" else [point]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    wait_for(lambda: phone.evaluate("scrollY"))
    expect(phone.locator("#boxes .chosen")).to_have_text(labels[-1])


def test_pending_work_is_shown_everywhere_and_nothing_is_lost_or_done_twice(phone, hold):
    phone.get_by_label("wall").check()
    hold.touch()
    phone.get_by_role("button", name="Hide and caption").dblclick()
    upload(phone, photo(2))
    phone.get_by_role("link", name="History").click()
    expect(phone.locator("#pending li")).to_have_count(2)
    phone.get_by_role("button", name=f"Open {NAME}").click()
    phone.get_by_role("link", name="Runs").click()
    hold.unlink()
    expect(phone.locator("#pending li")).to_have_count(0)
    assert phone.url.endswith("#runs")
    phone.get_by_role("link", name="Photo").click()
    expect(phone.locator("#results li")).to_have_count(1)

    phone.get_by_label("Write a word").fill("pizza")
    phone.get_by_role("button", name="Write and caption").click()
    expect(phone.get_by_text("The caption does not say the word.")).to_be_in_viewport()
    phone.get_by_role("link", name="History").click()
    expect(phone.locator("#entries li")).to_have_count(2)
    phone.get_by_role("button", name=f"Delete {NAME}").first.dblclick(delay=300)
    expect(phone.locator("#pending li")).to_have_count(0)
    assert len(phone.request.get(phone.url.partition("#")[0] + "api/history").json()) == 1


def test_no_button_moves_when_a_picture_arrives_or_work_ends(phone, hold):
    hold.touch()
    upload(phone, photo(2))
    pictures = []
    phone.route("**/image?side=*", lambda route: pictures.append(route))
    phone.get_by_role("link", name="History").click()
    expect(delete := phone.get_by_role("button", name=f"Delete {NAME}")).to_be_visible()
    expect(phone.locator("#pending li")).to_have_count(1)
    before = delete.bounding_box()
    wait_for(lambda: phone.evaluate("1") and pictures)[0].continue_()
    hold.unlink()
    expect(phone.locator("#entries img")).not_to_have_js_property("naturalWidth", 0)
    expect(phone.locator("#status")).to_contain_text("is ready")
    assert delete.bounding_box() == before


@pytest.mark.parametrize("fill", ["gaussian", "median"])
def test_a_blur_hides_a_large_object_in_a_large_photo(fill):
    pixels = np.zeros((3000, 4000, 3), np.uint8)
    pixels[1000:2000, 1750:2250] = 255
    variant, region = hidden(pixels, Hiding(boxes=[[1000, 200, 2000, 2600]], fill=fill))
    assert variant.max() < 32
    assert (variant[~region.mask] == pixels[~region.mask]).all()


def test_a_name_may_be_allowed_with_its_port():
    guard = Guard(None, TOKEN, ["Lab.example:8443"])
    assert guard._is_ours("lab.example:8443") and not guard._is_ours("other.example:8443")


def test_what_the_server_refuses(guarded):
    good = encoded(photo(1))
    for data, headers, status in [
        (good, {"Authorization": "Bearer wrong"}, 401),
        (good, {"Host": "elsewhere.example"}, 403),
        (good, {"Origin": "http://elsewhere.example"}, 403),
        (good, {"Origin": "null"}, 403),
        (good[:200], {}, 400),
        (b"not an image", {}, 400),
        (bytes(26 << 20), {}, 413),
    ]:
        answer = post(guarded, data, **headers)
        assert (answer.status_code, type(answer.json()["detail"])) == (status, str)
    assert post(guarded, good, Origin=guarded).ok
    assert all(post(guarded, encoded(photo(1), kind)).ok for kind in ("HEIF", "AVIF"))
    with requests.Session() as session:
        assert session.post(f"{guarded}/api/sign-in", json={"token": "wrong"}).status_code == 403
        assert session.post(f"{guarded}/api/sign-in", json={"token": TOKEN}).ok
        assert session.get(f"{guarded}/api/runs").json() == []
        assert session.get(f"{guarded}/api/runs/0/rows").status_code == 404
        assert "POST /api/caption" in session.get(f"{guarded}/docs").text


def test_it_does_not_start_open_or_on_a_taken_port(tmp_path):
    with pytest.raises(raycap.InputError, match="set RAYCAP_SERVE_TOKEN"):
        raycap.serve(host="0.0.0.0")
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(raycap.InputError, match="in use"),
    ):
        raycap.serve(port=taken.getsockname()[1])
    with sqlite3.connect(other := tmp_path / "other.db") as database:
        database.execute("create table mine (a)")
    with pytest.raises(raycap.InputError, match="not raycap's history"):
        History(str(other))


def test_rows_are_filtered_and_sorted_as_pandas_would(tmp_path):
    stored = shutil.copytree(REPOSITORY / "tests/stored" / "v1/run", tmp_path / "run")
    rows, run = raycap.write_report(stored).rows(), BrowsedRun(str(stored))
    says = rows["original"].str.contains("red dog") | rows["ablated"].str.contains("red dog")
    for asked, kept in [
        (
            Selection(group="C", least=0.5, sort="area", descending=True),
            (rows["group"] == "C") & (rows["jaccard"] >= 0.5),
        ),
        (Selection(word="Red, DOG", sort="area", descending=True), says),
        (Selection(word="do"), says & False),
    ]:
        found = [row["area"] for row in run.page(asked)["rows"]]
        assert found == sorted(rows[kept]["area"], reverse=True) and (found or asked.word == "do")
