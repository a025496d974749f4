"""Linear layers at the processor's full matrix rate.

torch's default fp32 product (MKL) reaches under half of oneDNN's rate on AMD processors.
"""

from __future__ import annotations

import platform

import torch
from torch import Tensor, nn
from torch.nn import functional as F

onednn = torch.ops.mkldnn


def has_onednn(like: Tensor) -> bool:
    if like.device.type != "cpu" or platform.machine() not in ("x86_64", "AMD64"):
        return False
    if not torch.backends.mkldnn.is_available():
        return False
    return like.dtype == torch.float32 or bool(onednn._is_mkldnn_bf16_supported())


class FastLinear(nn.Module):
    """One or more linear layers over the same input as a single product, outputs side by side."""

    def __init__(self, *layers: nn.Linear) -> None:
        super().__init__()
        weights = [layer.weight.detach() for layer in layers]
        matrix = torch.cat(weights) if len(weights) > 1 else weights[0]
        biases = [layer.bias.detach() for layer in layers if layer.bias is not None]
        self.bias = torch.cat(biases) if biases else None
        self.packed = has_onednn(matrix)
        self.matrix = onednn._reorder_linear_weight(matrix, 1024) if self.packed else matrix

    def forward(self, x: Tensor) -> Tensor:
        if self.packed:
            return onednn._linear_pointwise(x, self.matrix, self.bias, "none", [], "")
        return F.linear(x, self.matrix, self.bias)

    def gelu(self, x: Tensor) -> Tensor:
        """The layer, then GELU in its tanh form."""
        if self.packed:
            return onednn._linear_pointwise(x, self.matrix, self.bias, "gelu", [], "tanh")
        return F.gelu(self(x), approximate="tanh")

    def add_to(self, residual: Tensor, x: Tensor) -> Tensor:
        if self.packed:
            return onednn._linear_pointwise.binary(x, residual, self.matrix, self.bias, "add")
        return residual + self(x)


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T through oneDNN."""
    return onednn._linear_pointwise(a, b, None, "none", [], "")
