"""The captioners against transformers' own processor, `generate` and forward pass."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.random_models import save_tiny
from raycap.errors import InputError
from raycap.models.batching import Batched
from raycap.models.engine import Engine
from raycap.models.interface import Request
from raycap.models.tiler import Tiler
from raycap.settings import DEFAULT_MODEL, CaptionSettings
from tests.helpers import photo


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
        requests.append(Request(original.shape[1::-1], view, list(map(view_of, variants))))
    return requests


class Stock:
    """One image at a time, the way each family's model card does it."""

    def __init__(self, folder, family, prompt, tiles=False, **generating):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = tf.AutoTokenizer.from_pretrained(folder)
        self.family, self.prompt, self.generating = family, prompt, generating
        loader = tf.ViTImageProcessorPil if family == "vit-gpt2" else tf.AutoProcessor
        options = {"do_image_splitting": tiles} if family == "idefics3" else {}
        self.processor = loader.from_pretrained(folder, **options)

    def inputs(self, pixels):
        image = Image.fromarray(pixels)
        if self.family in ("idefics3", "llava"):
            content = [{"type": "image", "image": image}, {"type": "text", "text": self.prompt}]
            inputs = self.processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
            return inputs["pixel_values"], inputs["input_ids"]
        start = [1, *self.tokenizer(self.prompt, add_special_tokens=False)["input_ids"]]
        return self.processor(images=image, return_tensors="pt")["pixel_values"], torch.tensor(
            [start]
        )

    def tokens(self, pixels):
        values, ids = self.inputs(pixels)
        prompt = {} if ids.shape[1] == 1 else {"input_ids": ids}
        if prompt and self.family == "blip":
            prompt["input_ids"] = torch.cat([ids, torch.tensor([[2]])], 1)
        written = self.model.generate(pixel_values=values, **prompt, **self.generating)
        return tuple(written[0, ids.shape[1] :].tolist())

    @torch.no_grad()
    def logprob(self, pixels, tokens):
        values, ids = self.inputs(pixels)
        ids = torch.cat([ids, torch.tensor([tokens])], 1)
        name = "decoder_input_ids" if self.family == "vit-gpt2" else "input_ids"
        mask = {"attention_mask": torch.ones_like(ids)} if self.family == "git" else {}
        logits = self.model(pixel_values=values, **{name: ids}, **mask).logits[0]
        return float(
            logits[-len(tokens) - 1 : -1].log_softmax(-1)[range(len(tokens)), tokens].sum()
        )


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
    ],
)
def test_each_family_equals_generate(tmp_path, family, options):
    folder = save_tiny(family, tmp_path)
    engine = Engine.resolve(CaptionSettings(model=folder, max_tokens=9, **options))
    assert engine.is_tuned == (family == "idefics3" and "beams" not in options)
    sizes = [(96, 64), (40, 90), (70, 70), (96, 64)]
    families = [with_variants(photo(seed, *size), seed) for seed, size in enumerate(sizes)]
    replies = engine.captioner().caption(requests_for(engine, families))

    settings = engine.settings
    stock = Stock(
        folder, family, settings.prompt, settings.tiles, max_new_tokens=9, num_beams=settings.beams
    )
    assert_equal_to_stock(stock, families, replies)
    assert len({reply.original.tokens for reply in replies}) > 1, "the model ignores its image"


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    folder = save_tiny("idefics3", tmp_path_factory.mktemp("model"))
    engine = Engine.resolve(CaptionSettings(model=folder, max_tokens=12, tiles=True))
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


def test_each_distinct_tile_is_encoded_once(tiled, monkeypatch):
    from raycap.models.vision_tower import VisionTower

    engine, requests = tiled
    seen, encode = [], VisionTower.__call__
    monkeypatch.setattr(VisionTower, "__call__", lambda s, t: seen.append(len(t)) or encode(s, t))
    engine.captioner().caption(requests)
    parts = [
        p.digest for r in requests for view in (r.original, *r.variants) for p in view.values()
    ]
    assert sum(seen) == len(set(parts)) < len(parts) * 0.7


def test_the_path_for_other_processors_gives_the_same_captions(tiled, monkeypatch):
    """GPUs and Arm have no oneDNN, and take plain products and fused attention."""
    engine, requests = tiled
    expected = tokens_of(engine.captioner().caption(requests))
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert tokens_of(engine.captioner().caption(requests)) == expected


def test_fast_precision_stays_near_exact(tiled):
    engine, requests = tiled
    exact = engine.captioner().caption(requests)
    fast = Engine(engine.checkpoint, replace(engine.settings, precision="fast"))
    known = [
        Request(r.size, r.original, r.variants, e.original)
        for r, e in zip(requests, exact, strict=True)
    ]
    replies = zip(exact, fast.captioner().caption(known), strict=True)
    gaps = [
        abs(e.variants[0].original_logprob - f.variants[0].original_logprob) for e, f in replies
    ]
    assert 1e-4 < np.median(gaps) < 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_captions_of_the_cpu(tiled):
    engine, requests = tiled
    on_gpu = engine.captioner("cuda").caption(requests)
    assert tokens_of(on_gpu) == tokens_of(engine.captioner().caption(requests))


@given(st.integers(1, 400), st.integers(1, 400), st.booleans(), st.sampled_from([96, 100, 128]))
def test_tiles_are_the_processors_bytes(width, height, split, longest):
    processor = tf.Idefics3ImageProcessorPil(
        size={"longest_edge": longest},
        max_image_size={"longest_edge": 32},
        do_image_splitting=split,
        do_rescale=False,
        do_normalize=False,
    )
    original, *variants = with_variants(photo(width, width, height), height, 2)
    view, view_of = Tiler(longest, 32, 1, split).prepare(original)
    for pixels, found in [(original, view), *((v, view_of(v)) for v in (*variants, original))]:
        expected = processor(images=[Image.fromarray(pixels)])["pixel_values"][0]
        tiles = np.stack([part.array for part in found.values()])
        np.testing.assert_array_equal(tiles, np.moveaxis(expected, 1, -1))


def test_the_real_model_equals_generate():
    from skimage import data

    engine = Engine.resolve(CaptionSettings())
    cat = data.chelsea()
    hidden = cat.copy()
    hidden[60:280, 100:360] = 0
    families = [[cat, hidden], [data.coffee()[:, :200]]]
    replies = engine.captioner().caption(requests_for(engine, families))
    stock = Stock(DEFAULT_MODEL, "idefics3", engine.settings.prompt, max_new_tokens=40)
    assert_equal_to_stock(stock, families, replies, stock.model.generation_config.eos_token_id)
    assert "cat" in replies[0].original.text.lower()


def test_weights_overwritten_in_place_are_another_model(tmp_path):
    identities = [
        Engine.resolve(CaptionSettings(model=save_tiny("git", tmp_path, seed))).identity
        for seed in (0, 0, 1)
    ]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize(
    ("options", "message"), [({"tiles": True}, "no tiling"), ({"prompt": "a"}, "takes no prompt")]
)
def test_a_setting_that_the_model_would_ignore_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Engine.resolve(CaptionSettings(model=save_tiny("vit-gpt2", tmp_path), **options))


def test_a_model_that_writes_no_text_is_refused_before_it_is_loaded(tmp_path):
    tf.ViTConfig(architectures=["ViTForImageClassification"]).save_pretrained(tmp_path)
    tf.ViTImageProcessorPil().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not an image captioner"):
        Engine.resolve(CaptionSettings(model=tmp_path))


def test_missing_weights_are_not_filled_with_random_ones(tmp_path):
    from safetensors.torch import load_file, save_file

    engine = Engine.resolve(CaptionSettings(model=save_tiny("idefics3", tmp_path)))
    weights = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="weights lack lm_head"):
        engine.captioner()


def test_the_engine_imports_without_ray():
    modules = "raycap.models.engine, raycap.models.smolvlm, raycap.models.generic"
    script = f"import sys, {modules}; print('ray' in sys.modules or 'raycap.spec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
