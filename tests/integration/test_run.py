"""The whole graph, on one embedded Ray."""

import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import raycap
from raycap import storage
from raycap.errors import InputError, StorageError, TooManyFailures
from raycap.runs.committer import Committer
from raycap.runs.folder import RunFolder
from tests.support.helpers import (
    assert_same_rows,
    encoded,
    photo,
    run_trivial,
    stored_rows,
    write_dataset,
)
from tests.support.in_process import in_process, run_in_process
from tests.support.random_models import save_tiny
from tests.support.stock import Stock
from tests.support.trivial_captioner import DigestCaptioner

pytestmark = pytest.mark.usefixtures("local_ray")


def record_of(out):
    return RunFolder(out).record()


@dataclass(frozen=True)
class Counting(DigestCaptioner):
    """Leaves one byte in a file for each caption that it is asked for."""

    log: str = ""

    def caption(self, requests):
        with open(self.log, "a") as log:
            log.write("x" * sum(len(r.variants) + (r.known is None) for r in requests))
        return super().caption(requests)


@dataclass(frozen=True)
class Fragile(DigestCaptioner):
    """Dies on a black image and raises on a white one."""

    def caption(self, requests):
        levels = [request.original.parts["tile"].array.mean() for request in requests]
        if 0 in levels:
            os._exit(1)
        if 255 in levels:
            raise ValueError("too bright")
        return super().caption(requests)


@dataclass(frozen=True)
class Poisoned(DigestCaptioner):
    """The first process to use it gets a CUDA error, and then one for every call."""

    marker: str = ""

    def caption(self, requests):
        if not (marker := Path(self.marker)).exists():
            marker.write_text(str(os.getpid()))
        if marker.read_text() == str(os.getpid()):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return super().caption(requests)


def captions_made(tmp_path, options, **more):
    log = tmp_path / "captions.log"
    log.write_text("")
    run_trivial(options, {"inner": Counting(log=str(log))}, **more)
    return len(log.read_text())


def test_a_run_stores_what_transformers_says_of_its_saved_variants(tmp_path):
    model = save_tiny("idefics3", tmp_path / "model")
    options = write_dataset(tmp_path) | {
        "model": model,
        "max_tokens": 8,
        "tiles": True,
        "metrics": None,
    }
    result = raycap.run(**options, save_variants=True)

    rows = stored_rows(result.out)
    assert rows.groupby("image_id").size().to_dict() == {"1": 13, "2": 5, "3": 13, "4": 5}
    assert rows[["embedding", "bleu_diff", "cider_diff"]].notna().all(axis=None)
    assert result.summary["groups"] == {"A": 2, "B": 1, "C": 1}
    stock = Stock(
        model, "idefics3", record_of(result.out)["spec"]["prompt"], True, max_new_tokens=8
    )
    for row in rows.itertuples():
        folder = Path(result.out, "variants", row.image_id)
        names = ("original", row.ablation.replace(":", "_"))
        original, ablated = (np.asarray(Image.open(folder / f"{name}.png")) for name in names)
        np.testing.assert_array_equal(original, photo(int(row.image_id)))
        tokens = [stock.tokens(pixels) for pixels in (original, ablated)]
        assert [row.original, row.ablated] == stock.tokenizer.batch_decode(
            tokens, skip_special_tokens=True
        )
        drop = stock.logprob(original, tokens[0]) - stock.logprob(ablated, tokens[0])
        assert row.logprob_drop == pytest.approx(drop, abs=2e-3)
        assert row.changed == (row.original != row.ablated)
        assert row.area == pytest.approx((original != ablated).any(-1).mean(), abs=0.01)
    assert record_of(result.out)["state"] == "finished"


def test_an_unusable_model_stops_the_run_and_leaves_the_folder_free(tmp_path, no_ray):
    model = save_tiny("idefics3", tmp_path / "model")
    Path(model, "model.safetensors").write_bytes(b"broken")
    options = write_dataset(tmp_path)
    with pytest.raises(InputError, match="not a captioner"):
        raycap.run(**options, model=model)
    assert run_trivial(options).summary["rows"]["ok"] == 36


def test_only_what_is_new_is_captioned(tmp_path, no_ray):
    options = write_dataset(tmp_path, 6) | {"controls": False, "metrics": "cider_diff"}
    assert captions_made(tmp_path, options, ablations="text:blackout", limit=4) > 0
    first = stored_rows(options["out"])
    assert set(first["ablation"]) == {"text:blackout", "none"}

    wider = options | {"ablations": "text:blackout,background:blackout"}
    new_originals, new_variants = 2, 3 + 6 - (first["status"] == "ok").sum()
    assert captions_made(tmp_path, wider) == new_originals + new_variants
    assert captions_made(tmp_path, wider) == 0
    assert captions_made(tmp_path, wider, out=tmp_path / "copy", reuse=options["out"]) == 0
    fresh = run_trivial(wider, out=tmp_path / "fresh")
    for out in (options["out"], tmp_path / "copy"):
        assert_same_rows(stored_rows(out), fresh.rows())
        assert json.loads(Path(out, "summary.json").read_text()) == fresh.summary

    assert captions_made(tmp_path, wider, save_variants=True) == 0
    assert len(list(Path(options["out"]).glob("variants/*/*.png"))) == 6 + 9


def test_edits_are_never_served_stale_and_no_caption_is_lost(tmp_path, no_ray):
    options = write_dataset(tmp_path) | {
        "ablations": "text:blackout,background:blackout",
        "controls": False,
    }
    before = run_trivial(options).rows()

    def edit(documents):
        documents["text"]["anns"]["1"]["bbox"] = [0, 0, 9, 9]
        documents["captions"]["annotations"][2]["caption"] = "an exit"

    write_dataset(tmp_path, edit=edit)
    storage.write(f"{options['images']}/000000000002.png", encoded(photo(99)))
    assert captions_made(tmp_path, options) == 1 + 2
    after = stored_rows(options["out"])
    assert_same_rows(after, run_trivial(options, out=tmp_path / "fresh").rows())
    assert set(after["group"][after["image_id"] == "3"]) == {"C"}

    write_dataset(tmp_path)
    assert captions_made(tmp_path, options) == 0
    assert_same_rows(
        *(rows.query("image_id != '2'") for rows in (stored_rows(options["out"]), before))
    )


def test_a_different_run_is_refused_and_left_untouched(tmp_path, no_ray):
    options = write_dataset(tmp_path)
    run_trivial(options)
    files = sorted(storage.files_under(options["out"]))
    for change, message in [
        ({"seed": 1, "max_tokens": 5}, "seed was 0, now 1; max_tokens was 40, now 5"),
        ({"limit": 2}, "limit was None, now 2"),
        ({"controls": False}, "no longer asked for: .*shifted:blackout"),
        ({"captions": None}, "captions was"),
        ({"lacks": "sink"}, "lacks was"),
    ]:
        with pytest.raises(InputError, match=message):
            run_trivial(options | change)
    with pytest.raises(InputError, match="holds a different run"):
        raycap.score(options["out"], options["out"])
    with pytest.raises(InputError, match="holds a different run"):
        raycap.demo(options["out"])
    with RunFolder(options["out"]).writing(), pytest.raises(InputError, match="another raycap job"):
        run_trivial(options)
    assert sorted(storage.files_under(options["out"])) == files

    storage.write(f"{tmp_path}/mine/report.html", b"mine")
    with pytest.raises(InputError, match=r"holds report\.html"):
        run_trivial(options, out=tmp_path / "mine")


def test_bad_images_become_error_rows_and_their_mates_are_kept(tmp_path, monkeypatch):
    options = write_dataset(tmp_path, 8) | {"ablations": "background:blackout", "controls": False}
    damage = {
        1: b"junk",
        2: encoded(photo(2, 50, 50)),
        3: encoded(photo(3) * 0),
        4: encoded(photo(4) | 255),
    }
    for image_id, content in damage.items():
        storage.write(f"{options['images']}/{image_id:012d}.png", content)
    with pytest.raises(TooManyFailures, match="4 of 8 images failed"):
        run_trivial(options, {"inner": Fragile()})
    rows = stored_rows(options["out"])
    assert rows["status"].tolist() == ["error"] * 4 + ["ok"] * 4
    for reason, part in zip(
        rows["reason"], ["unreadable", "annotated as", "crashed", "too bright"], strict=False
    ):
        assert part in reason
    assert Path(options["out"], "report.html").exists()

    run_in_process(monkeypatch)
    with pytest.raises(TooManyFailures, match="2 of 8"):  # the crashes might have been passing
        run_trivial(options)
    assert stored_rows(options["out"])["status"].tolist() == ["error"] * 2 + ["ok"] * 6


def test_an_actor_with_a_fatal_cuda_error_is_replaced(tmp_path):
    engine = {"inner": Poisoned(marker=str(tmp_path / "first"))}
    result = run_trivial(write_dataset(tmp_path, 2), engine)
    assert result.summary["rows"]["error"] == 0 < result.summary["rows"]["ok"]
    assert "illegal memory access" in Path(result.out, "actors.log").read_text()


def test_a_run_from_s3_to_s3_equals_the_local_one_through_faults(tmp_path, bucket, s3_proxy):
    local, remote = (write_dataset(folder, 6) for folder in (tmp_path, bucket))
    with in_process():
        expected = run_trivial(local)
    s3_proxy.denied = f"PUT /{bucket[5:]}/run/results/part-000001".encode()
    denied = r"cannot write \(AccessDenied\)"
    with in_process(), pytest.raises(StorageError, match=denied) as refusal:
        run_trivial(remote)
    assert "same command again" in refusal.value.__notes__[0]
    assert record_of(remote["out"])["state"] == "failed"

    s3_proxy.heal()
    s3_proxy.share_throttled = s3_proxy.share_cut = 0.08
    result = run_trivial(remote)
    assert s3_proxy.faults > 3
    s3_proxy.heal()
    assert_same_rows(result.rows(), expected.rows())
    assert result.summary == expected.summary
    for entry in storage.files_under(result.out):
        content = storage.read(f"{result.out}/{entry.name}")
        assert b"test-secret-key" not in content and b"test-access-key" not in content


def test_a_run_can_be_scored_evaluated_and_counted_again(tmp_path, no_ray):
    options = write_dataset(tmp_path, 6)
    run = run_trivial(options, ablations="keep=*:blackout,object=*:blackout,all:blackout")
    assert {c["category"]: c["images"] for c in run.summary["categories"]} == {
        "sink": 0,
        "toilet": 6,
    }
    assert "No image of this run holds: sink" in Path(run.report).read_text()
    assert set(run.summary["blind_baseline"]["captions"]) == {
        "original",
        "word_statistics",
        "blank_image",
    }

    rescored = raycap.score(run.out, tmp_path / "scored", metrics="bleu_diff").rows()
    assert rescored["bleu_diff"].notna().all()
    assert_same_rows(rescored.assign(bleu_diff=np.nan), run.rows())
    assert raycap.write_report(run.out).summary == run.summary

    originals = run.rows().drop_duplicates("image_id")
    results = originals.rename(columns={"original": "caption"})[["image_id", "caption"]]
    results.to_json(tmp_path / "results.json", orient="records")
    of_run = raycap.evaluate(run.out)
    of_file = raycap.evaluate(tmp_path / "results.json", options["captions"])
    for name in ("openings", "unsupported"):
        assert of_run.pop(name) == of_file.pop(name)
    assert of_run == pytest.approx(of_file)
    assert raycap.evaluate(run.out, ablation="all:blackout") != raycap.evaluate(run.out)
    for source in (run.out, f"{run.out}/priors/original"):
        assert (
            raycap.count_priors(source).counts["dog"]
            == originals["original"].str.contains("dog").sum()
        )


def test_priors_counted_on_ray_equal_those_counted_in_place(tmp_path, monkeypatch):
    from raycap.metrics.priors.counts import WordCounts

    captions = [f"a toilet w{n % 7} next to a w{n % 3} stop sign" for n in range(200)]
    for part in range(10):
        storage.write(f"{tmp_path}/parts/{part}.txt", "\n".join(captions[part::10]).encode())
    monkeypatch.setattr("raycap.workflows.priors.api.RAY_FROM_BYTES", 0)
    merged_here, merged = [], WordCounts.merged
    monkeypatch.setattr(
        WordCounts, "merged", lambda parts: merged(merged_here.append(p) or p for p in parts)
    )
    priors = raycap.count_priors(tmp_path / "parts")
    assert [part.captions for part in merged_here] == [200], "only the total may reach the driver"
    assert priors.together("stop sign")["w0"] == sum("w0" in caption for caption in captions)
    storage.write(f"{tmp_path}/parts/bad.csv", b"a,b\n1,2")
    with pytest.raises(InputError, match=r"bad\.csv: no column 'caption'"):
        raycap.count_priors(tmp_path / "parts")


def test_a_run_in_many_portions_has_the_rows_of_one_and_resumes(tmp_path, monkeypatch):
    options = write_dataset(tmp_path, 12) | {"ablations": "text:blackout,all:grey"}
    with in_process():
        expected = stored_rows(run_trivial(options).out)
        run_trivial(options, out=tmp_path / "lazy", ablations="text:blackout", limit=5)
    monkeypatch.setattr("raycap.workflows.study.steps.PORTION", 5)
    monkeypatch.setattr("raycap.workflows.study.plan.IMAGES_AT_ONCE", 3)

    class Unimportable(DigestCaptioner):
        """As one from a notebook is."""

    def block_stats():
        return sum(type(found).__name__ == "BlockStats" for found in gc.get_objects())

    def counting(committer, rows):
        kept.append(block_stats())
        return add(committer, rows)

    kept, add = [block_stats()], Committer.add
    monkeypatch.setattr(Committer, "add", counting)
    resumed = run_trivial(options, {"inner": Unimportable()}, out=tmp_path / "lazy")
    assert kept[-1] <= kept[0], "the driver keeps something of every packet"
    pd.testing.assert_frame_equal(stored_rows(resumed.out), expected)
