"""Linear layers at the processor's full matrix rate.

torch's default fp32 product (MKL) reaches under half of oneDNN's rate on AMD processors.
All use of torch's private names is here, and a torch that lacks them is only slower.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

onednn = torch.ops.mkldnn
OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
MAX_DOUBLED_WEIGHTS = 1_000_000_000


def has_onednn(like: Tensor) -> bool:
    if like.device.type != "cpu" or platform.machine() not in ("x86_64", "AMD64"):
        return False
    if not (torch.backends.mkldnn.is_available() and all(hasattr(onednn, op) for op in OPERATORS)):
        return False
    return like.dtype == torch.float32 or bool(onednn._is_mkldnn_bf16_supported())


def has_fast_bf16() -> bool:
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())


def _matrix(layer: Any) -> Tensor:
    """[outputs, inputs], also of GPT-2's Conv1D and of a convolution that cuts patches."""
    return layer.weight.T.contiguous() if _is_conv1d(layer) else layer.weight.flatten(1)


def _is_conv1d(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D"


def speed_up(model: nn.Module) -> Any:
    """Gives a model's linear layers the fast product, for inference."""
    weights = list(model.parameters())
    # The plain weights stay too, because models read them; so a large model is left as it is.
    if has_onednn(weights[0]) and sum(map(Tensor.numel, weights)) <= MAX_DOUBLED_WEIGHTS:
        for layer in model.modules():
            if type(layer) is nn.Linear or _is_conv1d(layer):
                vars(layer)["forward"] = FastLinear(layer).forward
    return model


class FastLinear(nn.Module):
    """One or more linear layers over the same input as a single product, outputs side by side."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        weights = [_matrix(layer).detach() for layer in layers]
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
