"""A GPU's arithmetic, for tests that have no GPU."""

import pytest
import torch

from raycap.captioners.hf.engine import PretrainedEngine
from raycap.nn import linear
from raycap.nn.products import Product, TensorCores

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def emulate_tensor_cores(monkeypatch):
    """They multiply 16-bit numbers exactly, and sum in fp32."""

    def product(device, inputs, weights):
        return Product if inputs == weights else TensorCores

    monkeypatch.setattr(TensorCores, "_times", lambda self, x: x.float() @ self.matrix.float().T)
    monkeypatch.setattr(linear, "best_product", product)
    monkeypatch.setattr(PretrainedEngine, "_dtypes", lambda *_: (torch.float32, torch.bfloat16))
