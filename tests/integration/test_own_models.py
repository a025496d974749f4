"""Endpoints, classes, folders on S3 and adapters; and `explain`."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

import raycap
from raycap import storage
from raycap.captioners.kinds import resolve_engine, resolve_local
from raycap.captioners.session import Session
from raycap.runs.folder import RunFolder
from raycap.settings import CaptionSettings
from raycap.workflows.explain.analysis import objects
from tests.support.endpoint_server import endpoint
from tests.support.helpers import cli, flags, photo, stored_rows, write_dataset
from tests.support.loopback import free_port
from tests.support.random_models import save_tiny

KEY = "sk-a-test-key"
PHOTOS = [photo(seed) for seed in range(6)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny("idefics3", tmp_path_factory.mktemp("tiny"))


def loaded(model):
    return Session(resolve_local(CaptionSettings(model=str(model), max_tokens=8)), "cpu")


def texts(model):
    return [caption.text for caption in loaded(model).captions(PHOTOS)]


def test_an_unsteady_endpoint_gives_the_models_own_captions(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYCAP_API_KEY", KEY)
    monkeypatch.setenv("RAYCAP_API_TIMEOUT", "2")
    model, options = loaded(tiny), write_dataset(tmp_path, 3)

    said = {}  # on a slow machine an honest answer may time out too, and its retry must not

    def caption(pixels, _=None):
        if (key := pixels.tobytes()) not in said:
            said[key] = f"It is {model.captions([pixels])[0].text}".strip()
        return said[key]

    with endpoint(caption, KEY, ["429", "stall", "empty"] * 2) as server:
        done = cli("run", *flags(options), "--model", server.url, "--save-variants")
    assert done.returncode == 0, done.stderr
    assert server.seen["429"] == server.seen["stall"] == server.seen["empty"] == 2
    rows = stored_rows(options["out"])
    assert (rows["status"] == "ok").all() and rows["logprob_drop"].isna().all()
    for row in rows.itertuples():
        variant = Path(
            options["out"], "variants", row.image_id, f"{row.ablation}.png".replace(":", "_")
        )
        assert row.ablated == caption(np.asarray(Image.open(variant)))
    stored = b"".join(file.read_bytes() for file in Path(options["out"]).glob("*.*"))
    assert KEY not in done.stdout + done.stderr and KEY.encode() not in stored


def test_a_dead_endpoint_or_a_wrong_key_stops_the_run(tmp_path, monkeypatch, no_ray):
    options = write_dataset(tmp_path) | {"served_model": "served", "model_version": "1"}
    with pytest.raises(raycap.RaycapError, match="does not answer"):
        raycap.run(**options, model=f"http://127.0.0.1:{free_port()}")
    assert RunFolder(options["out"]).record()["state"] == "failed"
    with endpoint(lambda *_: "a cat", KEY) as server, pytest.raises(raycap.InputError, match="401"):
        raycap.run(**options, model=server.url)
    with endpoint(lambda *_: "a cat") as server:
        assert raycap.run(**options, model=server.url).summary["rows"]["ok"] == 36
        asked = server.seen["served"]
        raycap.run(**options | {"out": tmp_path / "again"}, model=server.url, reuse=options["out"])
        assert server.seen["served"] == asked + 4, "only the originals, to check the model"
    unversioned = CaptionSettings(model="http://127.0.0.1:1", served_model="served")
    assert not resolve_engine(unversioned).is_versioned


def test_a_checkpoint_on_s3_is_fetched_once_and_overwriting_it_is_noticed(
    tiny, tmp_path, bucket, monkeypatch
):
    for file in Path(tiny).iterdir():
        storage.write(f"{bucket}/model/{file.name}", file.read_bytes())
    assert texts(f"{bucket}/model") == texts(tiny)
    with monkeypatch.context() as patch:
        patch.delattr(storage, "copy_to_disk")
        before = loaded(f"{bucket}/model").engine
    other = save_tiny("idefics3", tmp_path, seed=1)
    storage.write(
        f"{bucket}/model/model.safetensors", Path(other, "model.safetensors").read_bytes()
    )
    assert loaded(f"{bucket}/model").engine.revision != before.revision
    assert texts(f"{bucket}/model") == texts(other) != texts(tiny)


def test_weights_overwritten_during_a_job_are_refused(tiny, tmp_path):
    engine = resolve_local(CaptionSettings(model=str(shutil.copytree(tiny, tmp_path / "model"))))
    save_tiny("idefics3", tmp_path / "model", seed=1)
    with pytest.raises(raycap.InputError, match="have changed"):
        engine.captioner()


def test_an_adapter_gives_the_captions_of_the_merged_model(tiny, tmp_path):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=32, target_modules=["v_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForImageTextToText.from_pretrained(tiny), config)
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(shutil.copytree(tiny, tmp_path / "merged"))
    assert texts(tmp_path / "adapter") == texts(tmp_path / "merged") != texts(tiny)


def test_explain_gives_the_drops_of_a_plain_forward_pass(tiny, tmp_path):
    Image.fromarray(pixels := photo(3)).save(image := tmp_path / "a <b>.png")
    found = raycap.explain(image, model=tiny, max_tokens=8, regions=6, out=tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(tiny)
    processor = AutoProcessor.from_pretrained(tiny, backend="pil")
    content = [{"type": "image"}, {"type": "text", "text": loaded(tiny).engine.settings.prompt}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}])
    tokens = torch.tensor(loaded(tiny).captions([pixels])[0].tokens)

    @torch.no_grad()
    def logprobs(shown):
        given = processor(images=[Image.fromarray(shown)], text=[prompt], do_image_splitting=False)
        ids = torch.cat([torch.tensor(given["input_ids"][0]), tokens[:-1]])[None]
        logits = model(ids, pixel_values=torch.tensor(np.array(given["pixel_values"]))).logits
        return logits[0, -len(tokens) :].log_softmax(-1)[range(len(tokens)), tokens]

    hidden = pixels.copy()
    hidden[32:, 32:64] = 0
    expected = (logprobs(pixels) - logprobs(hidden))[tokens > 3]  # past the special tokens
    drops = [word["drops"]["row 2, column 2"] for word in found["words"]]
    assert len(drops) > 1 and drops == pytest.approx(expected.tolist(), abs=1e-3)
    assert Image.open(found["png"]).width > 600 and "<b>.png" not in Path(found["page"]).read_text()
    by_superpixel = raycap.explain(image, model=tiny, by="superpixels", regions=8, out=tmp_path)
    assert len(by_superpixel["words"][0]["drops"]) > 2


def test_hiding_a_table_leaves_its_cup():
    table, cup = (
        SimpleNamespace(label=label, box=box, mask=None)
        for label, box in [("table", (0, 0, 96, 60)), ("cup", (10, 10, 20, 20))]
    )
    regions = objects(photo(0), [cup, table])
    assert (regions["cup 1"].sum(), regions["table 2"].sum()) == (400, 96 * 60 - 400)
