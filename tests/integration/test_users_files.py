"""raycap replaces only what it wrote, and takes no damaged or partial run for a whole one."""

import json
import logging
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import raycap
from raycap.datasets.formats import read_annotations
from raycap.errors import InputError, RaycapError, TooManyFailures
from raycap.execution import driver as execution
from raycap.runs.folder import RunFolder
from raycap.workflows.annotate.documents import instances_document, text_document
from raycap.workflows.annotate.label_files import LabelFiles
from raycap.workflows.annotate.steps import SCHEMA
from tests.support.helpers import encoded, photo, run_trivial, stored_rows, write_dataset
from tests.support.trivial_captioner import DigestCaptioner

ONE_ROW_EACH = {"ablations": "background:blackout", "controls": False}


@pytest.fixture
def scored(tmp_path):
    pairs = pd.DataFrame({"image_id": range(40), "original": [f"a dog {n}" for n in range(40)]})
    pairs.assign(ablated="a cat").to_csv(tmp_path / "pairs.csv", index=False)
    return Path(raycap.score(tmp_path / "pairs.csv", tmp_path / "run", metrics=[]).out)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def readers(run):
    return [
        lambda: raycap.score(run, f"{run}-again", metrics=[]),
        lambda: raycap.compare(run, run),
        lambda: raycap.evaluate(run),
        lambda: raycap.count_priors(run),
    ]


def test_other_files_among_the_shards_are_neither_read_nor_deleted(scored):
    (scored / "results/mine").mkdir()
    mine = [scored / "results/mine/ratings.parquet", scored / "results/part-000000 (1).parquet"]
    for path in mine:
        shutil.copy(scored / "results/part-000000.parquet", path)
    assert raycap.write_report(scored).summary["rows"]["ok"] == 40
    raycap.score(scored.parent / "pairs.csv", scored, metrics=[])
    assert all(path.exists() for path in mine)


def test_rows_that_are_there_twice_or_not_at_all_are_refused(scored):
    shard = scored / "results/part-000000.parquet"
    shutil.copy(shard, copy := shard.with_name("part-000007.parquet"))
    priors = (scored / "priors/ablated/priors.json").read_text()
    for read in [*readers(scored), lambda: raycap.write_report(scored)]:
        with pytest.raises(InputError, match="40 rows are there twice"):
            read()
    assert (scored / "priors/ablated/priors.json").read_text() == priors
    copy.unlink()
    pd.read_parquet(shard).head(16).to_parquet(shard)
    for read in readers(scored):
        with pytest.raises(InputError, match="24 rows are gone"):
            read()
    record = json.loads((scored / "run.json").read_text())
    (scored / "run.json").write_text(json.dumps(record | {"state": "running"}))
    for read in readers(scored):
        with pytest.raises(InputError, match="not finished, and holds rows of 16 of its 40 images"):
            read()


@pytest.mark.parametrize(
    "name", ["results/part-000000.parquet", "manifest.parquet", "priors/original/pairs.parquet"]
)
def test_a_file_damaged_in_the_middle_is_named(scored, name):
    data = bytearray((scored / name).read_bytes())
    data[60:400] = bytes(340)
    (scored / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}: damaged"):
        raycap.companions(scored / "priors/original", "dog")
        raycap.write_report(scored)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("compare.json", lambda run, out: raycap.compare(run, run, out=out)),
        ("compare.html", lambda run, out: raycap.compare(run, run, out=out)),
        ("junit.xml", lambda run, out: raycap.compare(run, run, out=out)),
        ("priors.json", raycap.count_priors),
        ("variants/1/original.png", raycap.score),
        ("demo-data/text.json", lambda _, out: raycap.demo(out)),
        ("a.png.explained.html", lambda _, out: raycap.explain("a.png", out=out)),
    ],
)
def test_a_users_file_is_never_overwritten(scored, tmp_path, name, write):
    (path := tmp_path / "mine" / name).parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(InputError, match="--out"):
        write(scored, tmp_path / "mine")
    assert contents(tmp_path / "mine") == {path: b"{}"}


def test_nothing_is_written_among_a_runs_own_files(scored):
    before = contents(scored)
    for out in ("results", "results/more", "priors/original"):
        for write in (
            raycap.count_priors,
            raycap.score,
            lambda run, out: raycap.compare(run, run, out=out),
            lambda run, out: raycap.annotate(images=run, out=out),
        ):
            with pytest.raises(InputError, match="a run keeps its"):
                write(scored, scored / out)
    assert contents(scored) == before


def test_a_labelled_run_is_checked_first_keeps_corrections_and_can_be_copied(tmp_path, no_ray):
    options = {k: write_dataset(tmp_path, 2)[k] for k in ("images", "out", "metrics")}
    options |= {"ocr": True, "ablations": "text:blackout", "controls": False}
    run_trivial(options)
    before = contents(options["out"])
    for change in ({"images": write_dataset(tmp_path / "other", 3)["images"]}, {"limit": 1}):
        with pytest.raises(InputError, match="holds a different run"):
            run_trivial(options | change)
    assert contents(options["out"]) == before

    labels = Path(options["out"], "annotations/cocotext.json")
    missed = {"7": {"image_id": 1, "bbox": [10, 8, 20, 10], "utf8_string": "Exit"}}
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"anns": missed}))
    Path(options["images"], "new.png").write_bytes(encoded(photo(9)))
    copy = shutil.copytree(options["out"], tmp_path / "copy")
    assert run_trivial(options, out=copy).summary["groups"] == {"A": 2, "text": 1}
    assert RunFolder(copy).record()["rows"] == {"kept": 1, "reused": 0, "made": 2}


def labelled(name, text):
    line = {"text": text, "score": 1.0, "box": [1.0, 1.0, 5.0, 5.0], "outline": []}
    thing = {"label": "cat", "score": 1.0, "box": line["box"], "rle": None}
    sizes = {"width": 9, "height": 9, "upright": True}
    return {"file_name": name, "status": "ok", "lines": [line], "objects": [thing], **sizes}


@pytest.mark.parametrize("has_digests", [True, False])
def test_corrections_outlast_new_and_edited_images(tmp_path, has_digests):
    makers = {
        "text": lambda rows: text_document(rows, "ocr"),
        "instances": lambda rows: instances_document(rows, "detector", {1: "cat"}),
    }
    text, instances = tmp_path / "cocotext.json", tmp_path / "instances.json"
    rows = [labelled("a.png", "EXLT"), labelled("b.png", "OPEN")]
    with (folder := RunFolder(tmp_path)).writing():
        folder.add_shard(pa.Table.from_pylist(rows, SCHEMA))
        (files := LabelFiles(folder, makers)).write(files.rows())
        if not has_digests:
            folder.delete("written.json")
        text.write_text(corrected := text.read_text().replace("EXLT", "EXIT"))
        instances.write_text(instances.read_text().replace('"cat"', '"fox"'))
        files.note_what_was_written()
        files.write(rows)
        assert text.read_text() == corrected
        for _ in range(2):
            files.write([rows[0], labelled("b.png", "SHUT"), labelled("c.png", "NEW")])
    said = {
        i.file_name: [b.text for b in i.items]
        for i in read_annotations("text", str(text)).images.values()
    }
    assert said == {"a.png": ["EXIT"], "b.png": ["SHUT"], "c.png": ["NEW"]}
    things = [
        image.labels for image in read_annotations("instances", str(instances)).images.values()
    ]
    assert things == [["fox"], ["fox"], ["cat"]]
    assert [path.read_text() for path in tmp_path.glob("*.corrected-*")] == [corrected]


def test_a_few_unreadable_files_are_no_outage_however_they_are_ordered(
    tmp_path, no_ray, monkeypatch
):
    monkeypatch.setattr(execution, "MIN_OUTAGE", 3)
    monkeypatch.setattr("raycap.execution.work.FIRST_PACKET", 1)
    options = write_dataset(tmp_path, 100) | ONE_ROW_EACH
    first = run_trivial(options).out

    def break_links(ids):
        for image_id in ids:
            (path := Path(options["images"], f"{image_id:012d}.png")).unlink()
            path.symlink_to("gone")

    break_links(range(1, 5))
    for more in ({}, {}, {"out": tmp_path / "next", "reuse": first}):
        assert run_trivial(options, **more).summary["images"]["failed"] == 4
    break_links(range(5, 40))
    with pytest.raises(RaycapError, match="images in a row failed"):
        run_trivial(options)
    with pytest.raises(TooManyFailures, match="39 of 100"):
        run_trivial(options)


@dataclass(frozen=True)
class Complaining(DigestCaptioner):
    def caption(self, requests):
        warnings.warn("weights look odd", stacklevel=1)
        logging.getLogger("mine").warning("fetching https://me:hunter2@store.example/w")
        return self.deep_inside()

    def deep_inside(self):
        raise KeyError("no such layer")


class Unmakeable:
    def __init__(self):
        raise OSError("no weights")


def test_what_went_wrong_in_an_actor_is_in_a_log_that_the_error_names(tmp_path, local_ray):
    options = write_dataset(tmp_path, 2) | ONE_ROW_EACH
    log = Path(options["out"], "actors.log")
    with pytest.raises(InputError, match="no weights") as refusal:
        raycap.run(**options, model=f"{__file__}:Unmakeable")
    assert str(log) in refusal.value.__notes__[0] and 'raise OSError("no' in log.read_text()
    with pytest.raises(TooManyFailures, match=str(log)):
        run_trivial(options, {"inner": Complaining()})
    text = log.read_text()
    assert "in deep_inside" in text and "weights look odd" in text and "no weights" in text
    assert "https://***@store.example/w" in text and "hunter2" not in text


class Thinker:
    def caption(self, images, prompt):
        return [f"<think>{image.getpixel((0, 0))}</think>A kite \ud83d" for image in images]


def test_equal_answers_after_other_thoughts_are_unchanged(tmp_path, no_ray):
    options = write_dataset(tmp_path, 2) | ONE_ROW_EACH | {"model": f"{__file__}:Thinker"}
    rows = raycap.run(**options).rows()
    assert set(rows["ablated"]) == {"A kite \ufffd"} and not rows["changed"].any()
    shard = Path(options["out"], "results/part-000001.parquet")
    old = rows.drop(columns=["orientation", "from_box"]).assign(original="<think>Hm</think>A kite")
    old.to_parquet(shard)  # as format version 1 may have them
    assert set(stored_rows(raycap.run(**options).out)["original"]) == {"A kite \ufffd"}
