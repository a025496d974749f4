"""Each family of transformers captioner, from its saved checkpoint and with default options."""

import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers as tf
from PIL import Image

import raycap
from raycap import storage
from raycap.captioners.decoding.search import Ragged
from raycap.captioners.hf import memory
from raycap.captioners.hf.rows import Rows
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine, resolve_local
from raycap.captioners.session import Session
from raycap.runs.folder import RunFolder
from raycap.settings import DEFAULT_PROMPT, CaptionSettings
from tests.support.helpers import photo, stored_rows, write_dataset
from tests.support.random_models import FAMILIES, save_tiny
from tests.support.tensor_cores import DEVICES, emulate_tensor_cores

CHATS = "qwen2-vl qwen2.5-vl qwen3-vl qwen3.5 llava-next llava-onevision internvl smolvlm2 gemma3"
# From each model's card.
PROMPTS = {
    "paligemma": "<image>caption en",
    "florence2": "<CAPTION>",
    "instructblip": "A short image description:",
    "blip-2": None,
}
LENGTH = 8


class Card:
    """Captions as a model card does, with the very processor that the checkpoint was saved from."""

    def __init__(self, family, folder):
        self.family, (self.processor,) = family, FAMILIES[family]()[1]
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        if family == "qwen3.5":  # transformers swaps in this family's own kind of tokenizer
            self.processor.tokenizer = tf.AutoTokenizer.from_pretrained(folder)

    def inputs(self, pixels):
        image, text, options = Image.fromarray(pixels), PROMPTS.get(self.family), {}
        if self.family not in PROMPTS:
            content = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
            text = self.processor.apply_chat_template([{"role": "user", "content": content}])
        if self.family == "smolvlm2":
            options = {"do_image_splitting": False}
        inputs = self.processor(images=[image], text=text, return_tensors="pt", **options)
        return {name: tensor for name, tensor in inputs.items() if name != "labels"}

    def generate(self, pixels, length=LENGTH, **options):
        found = self.model.generate(
            **self.inputs(pixels),
            max_new_tokens=length,
            return_dict_in_generate=True,
            output_logits=True,
            **options,
        )
        tokens = found.sequences[0, -len(found.logits) :]
        logprobs = torch.cat(found.logits).log_softmax(-1)[range(len(tokens)), tokens]
        return tuple(tokens.tolist()), logprobs.tolist()

    def logprobs(self, pixels, tokens):
        waiting = iter(tokens)
        return self.generate(pixels, prefix_allowed_tokens_fn=lambda *_: [next(waiting)])[1]

    def text(self, pixels):
        return self.processor.decode(self.generate(pixels)[0], skip_special_tokens=True).strip()


def session_of(model, device="cpu", **options):
    return Session(resolve_local(CaptionSettings(str(model), max_tokens=LENGTH, **options)), device)


def texts(model):
    return [caption.text for caption in session_of(model).captions([photo(n) for n in range(6)])]


def assert_equals_generate(session, card, tolerance=1e-3):
    sizes = [(96, 64), (40, 90), (96, 64), (70, 70)]
    shown = [photo(seed, *size) for seed, size in enumerate(sizes)]
    shown = [(pixels, pixels // 2, pixels[::-1].copy(), pixels | 3) for pixels in shown]
    requests = [Request(session.view(one), list(map(session.view, rest))) for one, *rest in shown]
    replies, seen = session.captioner.caption(requests), set()
    known = [replace(r, known=reply.original) for r, reply in zip(requests, replies, strict=True)]
    for images, reply, again in zip(shown, replies, session.captioner.caption(known), strict=True):
        captions = [(one.original, *one.variants) for one in (reply, again)]
        for pixels, *both in zip(images, *captions, strict=True):
            tokens, logprobs = (
                card.generate(pixels)[0],
                card.logprobs(pixels, reply.original.tokens),
            )
            for caption in both:
                assert caption.tokens == tokens
                assert caption.original_logprobs == pytest.approx(logprobs, abs=tolerance)
            seen.add(round(sum(logprobs), 1))
    assert len(seen) > 4, "the model ignores its image"


@pytest.mark.parametrize("family", [*CHATS.split(), *PROMPTS])
def test_a_family_equals_generate_on_raycaps_own_path(family, tmp_path):
    session = session_of(save_tiny(family, tmp_path))
    assert session.engine.path == ("tuned" if family == "smolvlm2" else "stepwise")
    assert_equals_generate(session, Card(family, tmp_path))
    rows, _ = session.model.begin([session.view(photo(0))])
    assert isinstance(rows, Ragged) == (family not in ("smolvlm2", "qwen3.5", "florence2"))


@pytest.mark.parametrize("rules", [{"repetition_penalty": 1.5}, {"min_new_tokens": 5}])
def test_drafts_and_padding_keep_a_models_generation_rules(rules, tmp_path):
    config = tf.GenerationConfig.from_pretrained(save_tiny("qwen2.5-vl", tmp_path))
    config.update(**rules)
    config.save_pretrained(tmp_path)
    session = session_of(tmp_path)
    assert session.engine.path == "stepwise"
    assert_equals_generate(session, Card("qwen2.5-vl", tmp_path))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", [*CHATS.split(), *PROMPTS])
def test_a_family_on_tensor_cores_equals_generate_in_fp32(family, device, tmp_path, monkeypatch):
    if device == "cpu":
        emulate_tensor_cores(monkeypatch)
    session = session_of(save_tiny(family, tmp_path, dtype=torch.bfloat16), device)
    assert session.engine.path != "generate"
    assert_equals_generate(session, Card(family, tmp_path), tolerance=0.01)


def test_a_qwen_goes_through_a_whole_run(tmp_path, no_ray):
    model = save_tiny("qwen2.5-vl", tmp_path / "model")
    options = write_dataset(tmp_path, 2) | {"ablations": "all:blackout", "max_tokens": LENGTH}
    raycap.run(**options, model=model)
    rows, card = stored_rows(options["out"]), Card("qwen2.5-vl", model)
    assert (rows["status"] == "ok").all() and len(rows) == 4
    for row in rows[rows["ablation"] == "all:blackout"].itertuples():
        pixels = photo(int(row.image_id))
        assert (row.original, row.ablated) == (card.text(pixels), card.text(pixels * 0))
        tokens, before = card.generate(pixels)
        drop = sum(before) - sum(card.logprobs(pixels * 0, tokens))
        assert row.logprob_drop == pytest.approx(drop, abs=1e-3)
    record = RunFolder(options["out"]).record()
    assert record["model"]["max_pixels"] == 1280 * 28 * 28
    assert [captioner["path"] for captioner in record["captioners"]] == ["stepwise"]


BREAKS_THE_TUNED_PATH = """
import raycap
from raycap.captioners.smolvlm.llama import Llama

raycap.register_metric("so_that_actors_load_this")(lambda *_: 0)
right = Llama.logits
Llama.logits = lambda self, hidden: right(self, hidden.flip(-1))
"""


def test_a_broken_fast_path_is_caught_and_the_run_is_right(tmp_path, local_ray, monkeypatch):
    from raycap.captioners.smolvlm.llama import Llama

    monkeypatch.setattr(Llama, "logits", Llama.logits)  # so that it is put back
    (plugin := tmp_path / "breaking.py").write_text(BREAKS_THE_TUNED_PATH)
    options = write_dataset(tmp_path, 2) | {"ablations": "all:blackout", "max_tokens": LENGTH}
    model = save_tiny("smolvlm2", tmp_path / "model", seed=3)
    raycap.run(**options, model=model, plugins=plugin)
    rows, card = stored_rows(options["out"]), Card("smolvlm2", model)
    assert rows["original"].tolist() == [card.text(photo(int(i))) for i in rows["image_id"]]
    assert rows["logprob_drop"].notna().all()
    (captioner,) = RunFolder(options["out"]).record()["captioners"]
    assert captioner["path"] == "generate" and "does not match" in captioner["why"]


def test_a_path_that_fails_is_left_and_that_is_remembered(tmp_path, monkeypatch, caplog):
    model = save_tiny("llava-next", tmp_path, seed=4)
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.delattr(Rows, "step")
        found = texts(model)
    assert "AttributeError" in caplog.text and "plain `generate` is used" in caplog.text
    assert found == [Card("llava-next", model).text(photo(n)) for n in range(6)]
    assert session_of(model).engine.path == "generate"


def test_a_chat_template_may_be_in_the_tokenizers_config(tmp_path):
    expected = texts(save_tiny("llava", tmp_path))
    template, config = tmp_path / "chat_template.jinja", tmp_path / "tokenizer_config.json"
    stated = json.loads(config.read_text()) | {"chat_template": template.read_text()}
    config.write_text(json.dumps(stated))
    template.unlink()
    assert texts(tmp_path) == expected


def test_a_checkpoints_subfolders_are_fetched_or_missed(tmp_path, bucket):
    expected = texts(save_tiny("instructblip", tmp_path))
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        storage.write(f"{bucket}/model/{file.relative_to(tmp_path)}", file.read_bytes())
    assert texts(f"{bucket}/model") == expected
    shutil.rmtree(tmp_path / "qformer_tokenizer")
    with pytest.raises(raycap.InputError, match="lacks the folder qformer_tokenizer/"):
        texts(tmp_path)


def test_a_model_of_free_resolution_has_a_cap_on_pixels(tmp_path):
    def patches(engine):
        view, _ = engine.preprocessor().prepare(photo(0, 4000, 3000))
        sent = sum(part.array.nbytes for part in view.parts.values())
        assert engine.view_tiles(4000 * 3000) * 512 * 512 * 3 == pytest.approx(sent, rel=0.3)
        return len(view.parts["pixel_values"].array)

    model = save_tiny("qwen2-vl", tmp_path / "qwen")
    capped, smaller = (resolve_engine(CaptionSettings(model, max_pixels=n)) for n in (None, 99_999))
    assert 0.95e6 < patches(capped) * 8 * 8 <= 1280 * 28 * 28
    assert 0.9e5 < patches(smaller) * 8 * 8 <= 99_999
    assert capped.identity != smaller.identity
    with pytest.raises(raycap.InputError, match="sets its own resolution"):
        resolve_engine(CaptionSettings(save_tiny("git", tmp_path / "git"), max_pixels=99_999))


def test_a_model_too_large_is_refused_before_its_weights_are_read(tmp_path, monkeypatch):
    model = save_tiny("qwen2-vl", tmp_path, seed=5)
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"]["intermediate_size"] = 30_000_000  # 5.8 billion weights
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(memory, "machine_memory", lambda: 16e9)
    message = r"take 23 GB, and this machine has 16 GB.*under 4 billion.*fast \(11.5 GB\)"
    with pytest.raises(raycap.InputError, match=message):
        resolve_engine(CaptionSettings(model)).download()
