"""The ways to multiply by a layer's weights, and which is fastest on this machine.

All use of torch's private names is here, and a torch that lacks them is only slower.
"""

import math
import platform
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.nn.timing import Ways, fastest

onednn = torch.ops.mkldnn
OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
# Rows, inputs and outputs of the product that is timed.
TIMED_SHAPE = {"cpu": (512, 768, 1536), "cuda": (16384, 1024, 2048)}
# Inputs too large for fp16 are first divided by this.
FP16_SCALE = 4096.0
GELU_LINEAR = torch.tensor(math.sqrt(8 / math.pi))
GELU_CUBIC, GELU_PIECE = 0.044715 * math.sqrt(8 / math.pi), 1 << 15


class Product:
    """torch's own, with a matrix of [outputs, inputs]."""

    def __init__(self, matrix: Tensor, bias: Tensor | None = None) -> None:
        self.matrix, self.bias = matrix, bias

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.matrix.to(x.dtype), self.bias)

    def gelu(self, x: Tensor) -> Tensor:
        """The product, then GELU in its tanh form."""
        result = self(x)
        if result.is_cuda or result.dtype != torch.float32:
            return F.gelu(result, approximate="tanh")
        # As x sigmoid(2y), in pieces that stay in the cache. torch's tanh is twice as slow.
        for piece in result.view(-1).split(GELU_PIECE * torch.get_num_threads()):
            piece *= (
                torch.addcmul(GELU_LINEAR, piece, piece, value=GELU_CUBIC).mul_(piece).sigmoid_()
            )
        return result

    def add_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return self(x).add_(residual)


class Packed(Product):
    """oneDNN's, which has twice the rate of torch's own on some AMD processors."""

    def __init__(self, matrix: Tensor, bias: Tensor | None = None) -> None:
        super().__init__(onednn._reorder_linear_weight(matrix, 1024), bias)

    def __call__(self, x: Tensor) -> Tensor:
        return onednn._linear_pointwise(x, self.matrix, self.bias, "none", [], "")

    def gelu(self, x: Tensor) -> Tensor:
        return onednn._linear_pointwise(x, self.matrix, self.bias, "gelu", [], "tanh")

    def add_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return onednn._linear_pointwise.binary(x, residual, self.matrix, self.bias, "add")


class TensorCores(Product):
    """fp32 in and out, with 16-bit weights and fp32 sums.

    With bf16 weights the input is split into two bf16 terms, which hold 16 of its bits. With fp16
    weights it is rounded to fp16, which holds 11.
    """

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if self.matrix.dtype == torch.bfloat16:
            high = rows.bfloat16()
            result = self._times(high).add_(self._times((rows - high).bfloat16()))
        else:
            fits = rows.abs().amax(1, keepdim=True) <= torch.finfo(torch.float16).max
            scale = torch.where(fits, 1.0, FP16_SCALE)
            result = self._times((rows / scale).half()).mul_(scale)
        if self.bias is not None:
            result += self.bias
        return result.view(*x.shape[:-1], len(self.matrix))

    def _times(self, term: Tensor) -> Tensor:
        return torch.mm(term, self.matrix.T, out_dtype=torch.float32)


def has_onednn(dtype: torch.dtype) -> bool:
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    if not (torch.backends.mkldnn.is_available() and all(hasattr(onednn, op) for op in OPERATORS)):
        return False
    return dtype == torch.float32 or bool(onednn._is_mkldnn_bf16_supported())


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T through oneDNN."""
    return onednn._linear_pointwise(a, b, None, "none", [], "")


@cache
def best_product(device: str, inputs: torch.dtype, weights: torch.dtype) -> type[Product]:
    kinds: dict[str, type[Product]] = {"plain": Product}
    if device == "cpu" and inputs == weights and has_onednn(weights):
        kinds["packed"] = Packed
    elif device == "cuda" and inputs != weights:
        kinds["tensor-core"] = TensorCores
    else:
        return Product

    def prepare() -> Ways:
        return {name: _trial(kind, device, inputs, weights) for name, kind in kinds.items()}

    return kinds[fastest(f"product of {inputs} and {weights}", device, prepare)]


@cache
def fast_dtype(device: str) -> torch.dtype:
    """bf16 where it is faster than fp32. Without hardware for it, it is many times slower."""
    dtypes = {"fp32": torch.float32, "bf16": torch.bfloat16}

    def prepare() -> Ways:
        return {n: _trial(best_product(device, d, d), device, d, d) for n, d in dtypes.items()}

    return dtypes[fastest("precision", device, prepare)]


def _trial(kind: type[Product], device: str, inputs: torch.dtype, weights: torch.dtype) -> partial:
    rows, width, outputs = TIMED_SHAPE[device]
    product = kind(torch.randn(outputs, width).to(device, weights))
    return partial(product, torch.randn(rows, width).to(device, inputs))
