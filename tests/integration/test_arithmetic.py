"""Each product and attention against float64, and how one is chosen."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from raycap.captioners.kinds import resolve_engine
from raycap.nn import attention, linear, products, timing
from raycap.settings import CaptionSettings
from tests.integration.test_engine import requests_for, tokens_of, with_variants
from tests.support.helpers import photo
from tests.support.random_models import save_tiny
from tests.support.tensor_cores import DEVICES, emulate_tensor_cores, needs_gpu


def error(found, expected):
    return float((found.double() - expected).norm() / expected.norm())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 1e-5), (torch.float16, 5e-4)])
@pytest.mark.parametrize(
    ("rows", "width", "outputs"), [(1, 256, 96), (70, 50, 33), (2100, 256, 1008)]
)
def test_tensor_core_products_keep_their_bits(
    device, dtype, bound, rows, width, outputs, monkeypatch
):
    if device == "cpu":
        emulate_tensor_cores(monkeypatch)
    torch.manual_seed(0)
    x, residual = torch.randn(1, rows, width).to(device), torch.randn(1, rows, outputs).to(device)
    matrix = (torch.randn(outputs, width) / 10).to(device, dtype)
    product = products.TensorCores(matrix, bias := torch.randn(outputs).to(device))
    expected = F.linear(x.double(), matrix.double(), bias.double())
    assert error(product(x), expected) < bound
    assert error(product.gelu(x), F.gelu(expected, approximate="tanh")) < bound
    assert error(product.add_to(residual, x), expected + residual) < bound
    x[0, -1, 3] = 9e5  # Gemma's activations pass fp16's 65,504
    expected = F.linear(x.double(), matrix.double(), bias.double())
    assert error(product(x), expected) < bound


def test_only_weights_that_bf16_holds_exactly_are_narrowed():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8).bfloat16().float(), torch.nn.Linear(8, 4))
    expected = model(x := torch.randn(3, 8))
    linear.narrow_weights(model, torch.bfloat16)
    stored = {name: tensor.dtype for name, tensor in model.state_dict().items() if tensor.ndim == 2}
    assert stored == {"0.narrow": torch.bfloat16, "1.weight": torch.float32}
    assert model(x).equal(expected)


@pytest.fixture
def own_attention(monkeypatch):
    monkeypatch.setattr(attention, "own_is_faster", lambda *_: True)
    monkeypatch.setattr(attention, "LONG", 7)


@pytest.mark.parametrize(("scale", "head_dim"), [(1, 64), (40, 8), (1, 72)])
def test_own_attention_equals_torchs_also_on_large_scores(scale, head_dim, own_attention):
    torch.manual_seed(0)
    qkv = torch.randn(2, 200, 3, 2, head_dim) * torch.tensor([scale, 1, 1])[:, None, None]
    expected = F.scaled_dot_product_attention(*qkv.double().permute(2, 0, 3, 1, 4))
    found = attention.attend_to_all(qkv)
    assert error(found, expected.transpose(1, 2).flatten(2)) < 5e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 90])
def test_own_causal_attention_equals_torchs(device, count, own_attention):
    torch.manual_seed(0)
    queries, cache = torch.randn(3, count, 9, 64), torch.randn(2, 3, 3, 200, 64)
    positions = torch.tensor([0, 100, 37])[:, None] + torch.arange(count)
    shown = torch.arange(200) <= positions[:, None, :, None]
    expected = F.scaled_dot_product_attention(
        queries.transpose(1, 2).double(), *cache.double(), shown, enable_gqa=True
    )
    causal = attention.Causal(positions.to(device), 200, 3, torch.float32)
    found = attention.attend_to_earlier(queries.to(device), *cache.to(device), causal).cpu()
    assert error(found, expected.transpose(1, 2).flatten(2)) < 5e-5


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny("idefics3", tmp_path_factory.mktemp("model"), dtype=torch.bfloat16)


def replies_of(model, device="cpu", **settings):
    engine = resolve_engine(CaptionSettings(model, max_tokens=12, tiles=True, **settings))
    families = [with_variants(photo(seed), seed, 6) for seed in range(6)]
    return engine.captioner(device).caption(requests_for(engine, families))


def gaps(replies, expected):
    """Of each variant's score, where the two originals are the same."""
    return [
        abs(one.original_logprob - other.original_logprob)
        for ours, theirs in zip(replies, expected, strict=True)
        if ours.original.tokens == theirs.original.tokens
        for one, other in zip(ours.variants, theirs.variants, strict=True)
    ]


@pytest.mark.skipif(not products.has_onednn(torch.float32), reason="needs oneDNN")
def test_every_choice_on_a_cpu_gives_the_same_captions(tiny, monkeypatch, own_attention):
    monkeypatch.setattr(linear, "best_product", lambda *_: products.Packed)
    own = replies_of(tiny)
    monkeypatch.setattr(linear, "best_product", lambda *_: products.Product)
    monkeypatch.setattr(attention, "own_is_faster", lambda *_: False)
    assert tokens_of(plain := replies_of(tiny)) == tokens_of(own)
    assert max(gaps(plain, own)) < 1e-3


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [(torch.bfloat16, 1e-4, 1), (torch.float32, 0, 0)]
)
def test_fast_on_a_cpu_is_bf16_only_where_that_is_faster(tiny, monkeypatch, dtype, least, most):
    monkeypatch.setattr(products, "fast_dtype", lambda _: dtype)
    assert least <= np.median(gaps(replies_of(tiny, precision="fast"), replies_of(tiny))) <= most


@needs_gpu
@pytest.mark.parametrize("beams", [1, 3])
def test_a_gpu_gives_the_captions_of_the_cpu(tiny, beams):
    on_gpu, on_cpu = (replies_of(tiny, device, beams=beams) for device in ("cuda", "cpu"))
    assert tokens_of(on_gpu) == tokens_of(on_cpu)
    assert max(gaps(on_gpu, on_cpu)) < 0.01


@needs_gpu
def test_fast_on_a_gpu_stays_near_exact(tiny):
    assert (
        1e-4 < np.median(gaps(replies_of(tiny, "cuda", precision="fast"), replies_of(tiny))) < 0.1
    )


def test_the_fastest_way_is_found_once_and_torchs_own_wins_a_near_tie(monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])

    def taking(**seconds):
        def way(name):
            return lambda: clock.__setitem__(0, clock[0] + seconds[name])

        return lambda: {name: way(name) for name in seconds}

    assert timing.fastest("a", "cpu", taking(own=1, slow=2, quick=0.5)) == "quick"
    assert timing.fastest("a", "cpu", taking(own=1, quick=9)) == "quick"
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    assert timing.fastest("a", "cpu", taking(own=1, quick=0.98)) == "own"
    assert timing.fastest("b", "cpu", taking(own=1, broken=None)) == "own"
    assert "The broken b is not used here" in caplog.text
    assert timing.fastest("b", "cpu", taking(own=1, broken=0.1)) == "broken"


def test_a_torch_without_its_private_operators_takes_its_own_product(monkeypatch):
    monkeypatch.setattr(products, "onednn", SimpleNamespace())
    assert (
        products.best_product.__wrapped__("cpu", torch.float32, torch.float32) is products.Product
    )


def test_the_gelu_of_a_plain_product_is_torchs():
    product, x = products.Product(torch.randn(300, 8)), 3 * torch.randn(2, 200, 8)
    torch.testing.assert_close(product.gelu(x), F.gelu(product(x), approximate="tanh"))
