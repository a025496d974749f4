"""The captioners against transformers' own processor, `generate` and forward pass."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from raycap.captioners.batching import Batched
from raycap.captioners.decoding import search as decoding
from raycap.captioners.interface import Request
from raycap.captioners.kinds import resolve_engine
from raycap.captioners.smolvlm.tiler import Tiler
from raycap.errors import InputError
from raycap.nn.devices import Headroom
from raycap.settings import DEFAULT_MODEL, CaptionSettings
from tests.support.helpers import photo
from tests.support.random_models import save_tiny
from tests.support.stock import Stock
from tests.support.tensor_cores import emulate_tensor_cores


def with_variants(pixels, seed, count=4):
    random, images = np.random.default_rng(seed), [pixels]
    for _ in range(count):
        variant = pixels.copy()
        for _ in range(random.integers(1, 4)):
            y, x = (random.integers(side) for side in pixels.shape[:2])
            variant[y : y + random.integers(1, 20), x : x + random.integers(1, 20)] //= 3
        images.append(variant)
    return images


def requests_for(engine, families):
    requests = []
    for original, *variants in families:
        view, view_of = engine.preprocessor().prepare(original)
        requests.append(Request(view, list(map(view_of, variants))))
    return requests


def assert_equal_to_stock(stock, families, replies, end_token=2):
    for images, reply in zip(families, replies, strict=True):
        for pixels, caption in zip(images, [reply.original, *reply.variants], strict=True):
            assert caption.tokens == stock.tokens(pixels)
            assert (
                caption.text
                == stock.tokenizer.decode(caption.tokens, skip_special_tokens=True).strip()
            )
            assert caption.truncated == (caption.tokens[-1] != end_token)
            expected = stock.logprob(pixels, reply.original.tokens)
            assert caption.original_logprob == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("idefics3", {}),
        ("idefics3", {"tiles": True}),
        ("idefics3", {"tiles": True, "beams": 3}),
        ("llava", {"prompt": "the photo"}),
        ("blip", {}),
        ("blip", {"prompt": "a photo of", "beams": 2}),
        ("git", {}),
        ("git", {"prompt": "a photo of"}),
        ("vit-gpt2", {}),
        ("vit-gpt2", {"beams": 4}),
        ("git", {"beams": 3}),
        ("llava", {"beams": 5}),
    ],
)
def test_each_family_equals_generate(tmp_path, family, options):
    folder = save_tiny(family, tmp_path)
    engine = resolve_engine(CaptionSettings(model=folder, max_tokens=9, **options))
    assert engine.is_tuned == (family == "idefics3")
    sizes = [(96, 64), (40, 90), (70, 70), (96, 64)]
    families = [with_variants(photo(seed, *size), seed) for seed, size in enumerate(sizes)]
    replies = engine.captioner().caption(requests_for(engine, families))

    settings = engine.settings
    stock = Stock(
        folder, family, settings.prompt, settings.tiles, max_new_tokens=9, num_beams=settings.beams
    )
    assert_equal_to_stock(stock, families, replies)
    assert len({reply.original.tokens for reply in replies}) > 1, "the model ignores its image"


@pytest.mark.parametrize(
    ("beams", "rules"),
    [
        (1, {"repetition_penalty": 1.7, "min_new_tokens": 3}),
        (3, {"no_repeat_ngram_size": 2, "length_penalty": 2.0, "early_stopping": True}),
        (2, {"length_penalty": 0.5, "early_stopping": "never"}),
    ],
)
def test_a_models_own_generation_rules_are_kept(tmp_path, beams, rules):
    config = tf.GenerationConfig.from_pretrained(folder := save_tiny("vit-gpt2", tmp_path))
    config.update(num_beams=beams, **rules)
    config.save_pretrained(folder)
    engine = resolve_engine(CaptionSettings(model=folder, max_tokens=9, beams=beams))
    families = [with_variants(photo(seed), seed, 2) for seed in range(5)]
    replies = engine.captioner().caption(requests_for(engine, families))
    assert_equal_to_stock(Stock(folder, "vit-gpt2", "", max_new_tokens=9), families, replies)


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_a_view_can_have_a_prompt_of_its_own(tmp_path, family):
    engine = resolve_engine(CaptionSettings(save_tiny(family, tmp_path), "the photo", 9))
    view, view_of = engine.preprocessor().prepare(pixels := photo(1))
    prompts = ["the red sign on the street", "cat", "the photo of"]
    (reply,) = engine.captioner().caption([Request(view, [view_of(pixels, p) for p in prompts])])
    for prompt, caption in zip(prompts, reply.variants, strict=True):
        assert caption.tokens == Stock(tmp_path, family, prompt, max_new_tokens=9).tokens(pixels)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    folder = save_tiny("idefics3", tmp_path_factory.mktemp("model"))
    engine = resolve_engine(CaptionSettings(model=folder, max_tokens=12, tiles=True))
    families = [[*with_variants(photo(seed), seed, 6), photo(seed)] for seed in range(6)]
    return engine, requests_for(engine, families)


def tokens_of(replies):
    return [[c.tokens for c in (reply.original, *reply.variants)] for reply in replies]


def test_running_out_of_memory_lowers_the_batch_and_changes_no_caption(tiled):
    engine, requests = tiled
    whole = engine.captioner()
    expected = tokens_of(whole.caption(requests))
    lengths = {len(tokens) for image in expected for tokens in image}
    kept = [tokens == image[0] for image in expected for tokens in image[1:-1]]
    assert len(lengths) > 2 and any(kept) and not all(kept), "drafts and early ends go untested"

    class Small:
        def caption(self, batch):
            if sum(len(r.variants) + (r.known is None) for r in batch) > 3:
                raise torch.OutOfMemoryError
            return whole.caption(batch)

    batched = Batched(Small(), 64, torch.OutOfMemoryError)
    assert tokens_of(batched.caption(requests)) == expected
    assert batched.size <= 3


def test_looking_several_steps_ahead_as_on_a_gpu_changes_no_caption(tiled, monkeypatch):
    engine, requests = tiled
    expected = tokens_of(engine.captioner().caption(requests))
    monkeypatch.setitem(decoding.STEPS_AHEAD, "cpu", decoding.STEPS_AHEAD["cuda"])
    assert tokens_of(engine.captioner().caption(requests)) == expected


def test_the_batch_grows_to_what_free_memory_holds(tiled):
    engine, requests = tiled
    whole, sizes = engine.captioner(), []
    cuda = SimpleNamespace(  # 100 of weights, 10 a view, and 200 more to be had
        memory_allocated=lambda: 100,
        memory_reserved=lambda: 120,
        mem_get_info=lambda: (180, 300),
        max_memory_allocated=lambda: 100 + 10 * sizes[-1],
        reset_peak_memory_stats=lambda: None,
    )

    class Counting:
        def caption(self, batch):
            sizes.append(sum(len(r.variants) + (r.known is None) for r in batch))
            return whole.caption(batch)

    batched = Batched(Counting(), 2, headroom=Headroom(cuda))
    assert tokens_of(batched.caption(requests)) == tokens_of(whole.caption(requests))
    assert sizes[0] == 2 and 7 < max(sizes) <= 14 and batched.size in (13, 14)


def test_each_distinct_tile_is_encoded_once(tiled, monkeypatch):
    from raycap.nn.vision_tower import VisionTower

    engine, requests = tiled
    engine.captioner()  # which proves itself, on tiles of its own
    seen, encode = [], VisionTower.__call__
    monkeypatch.setattr(VisionTower, "__call__", lambda s, t: seen.append(len(t)) or encode(s, t))
    engine.captioner().caption(requests)
    parts = [
        p.digest
        for r in requests
        for view in (r.original, *r.variants)
        for p in view.parts.values()
    ]
    assert sum(seen) == len(set(parts)) < len(parts) * 0.7


@given(
    st.integers(1, 400),
    st.integers(1, 400),
    st.booleans(),
    st.sampled_from([96, 100, 128]),
    st.integers(1, 3),
)
def test_tiles_are_the_processors_bytes(width, height, split, longest, resample):
    processor = tf.Idefics3ImageProcessorPil(
        size={"longest_edge": longest},
        max_image_size={"longest_edge": 32},
        do_image_splitting=split,
        do_rescale=False,
        resample=resample,
        do_normalize=False,
    )
    original, *variants = with_variants(photo(width, width, height), height, 2)
    view, view_of = Tiler(longest, 32, resample, split).prepare(original)
    for pixels, found in [(original, view), *((v, view_of(v)) for v in (*variants, original))]:
        expected = processor(images=[Image.fromarray(pixels)])["pixel_values"][0]
        tiles = np.stack([part.array for part in found.parts.values()])
        np.testing.assert_array_equal(tiles, np.moveaxis(expected, 1, -1))


def test_the_real_model_equals_generate_also_on_emulated_tensor_cores(no_proof, monkeypatch):
    from skimage import data

    engine = resolve_engine(CaptionSettings())
    cat = data.chelsea()
    hidden = cat.copy()
    hidden[60:280, 100:360] = 0
    requests = requests_for(engine, families := [[cat, hidden]])
    replies = engine.captioner().caption(requests)
    stock = Stock(DEFAULT_MODEL, "idefics3", engine.settings.prompt, max_new_tokens=40)
    assert_equal_to_stock(stock, families, replies, stock.model.generation_config.eos_token_id)
    assert "cat" in replies[0].original.text.lower()

    emulate_tensor_cores(monkeypatch)
    split = engine.captioner().caption(requests)
    assert tokens_of(split) == tokens_of(replies)
    logprobs = [found[0].variants[0].original_logprob for found in (split, replies)]
    assert 0 < abs(logprobs[0] - logprobs[1]) < 1e-3


def test_weights_overwritten_in_place_are_another_model(tmp_path):
    identities = [
        resolve_engine(CaptionSettings(model=save_tiny("git", tmp_path, seed))).identity
        for seed in (0, 0, 1)
    ]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize(
    ("options", "message"), [({"tiles": True}, "no tiling"), ({"prompt": "a"}, "takes no prompt")]
)
def test_a_setting_that_the_model_would_ignore_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        resolve_engine(CaptionSettings(model=save_tiny("vit-gpt2", tmp_path), **options))


def test_a_model_that_writes_no_text_is_refused_before_it_is_loaded(tmp_path):
    tf.ViTConfig(architectures=["ViTForImageClassification"]).save_pretrained(tmp_path)
    tf.ViTImageProcessorPil().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not an image captioner"):
        resolve_engine(CaptionSettings(model=str(tmp_path)))


def test_missing_weights_are_not_filled_with_random_ones(tmp_path):
    from safetensors.torch import load_file, save_file

    settings = CaptionSettings(model=save_tiny("idefics3", tmp_path))
    before = resolve_engine(settings)
    weights = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="weights lack lm_head"):
        resolve_engine(settings).captioner()
    with pytest.raises(InputError, match="changed since this job began"):
        before.captioner()


def test_the_engine_imports_without_ray():
    names = ("hf.engine", "hf.generic", "hf.proof", "smolvlm.model")
    modules = ", ".join(f"raycap.captioners.{name}" for name in names)
    script = f"import sys, {modules}; print('ray' in sys.modules or 'raycap.spec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
