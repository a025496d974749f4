"""Gives a model's linear layers the fastest product that this machine has."""

from typing import Any

import torch
from torch import Tensor, nn

from raycap.nn.products import Packed, Product, best_product

MAX_DOUBLED_WEIGHTS = 1_000_000_000


class NarrowLinear(nn.Linear):
    """An fp32 layer whose weights are held in 16 bits. Whoever reads `weight` gets fp32."""

    narrow: Tensor

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.narrow.float()


def narrow_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Halves linear layers, for tensor cores: to bf16 if that loses nothing, or rounded to fp16."""
    for layer in model.modules():
        if type(layer) is not nn.Linear:
            continue
        narrow = layer.weight.detach().to(dtype)
        if (
            narrow.isfinite().all()
            if dtype == torch.float16
            else narrow.float().equal(layer.weight)
        ):
            del layer.weight
            layer.register_buffer("narrow", narrow)
            layer.__class__ = NarrowLinear


def _is_conv1d(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D"


def _matrix(layer: Any) -> Tensor:
    """[outputs, inputs], also of GPT-2's Conv1D and of a convolution that cuts patches."""
    weight = layer.weight.detach()
    return weight.T.contiguous() if _is_conv1d(layer) else weight.flatten(1)


def product_of(*layers: Any) -> Product:
    """One or more linear layers over the same input as a single product, outputs side by side."""
    is_narrow = all(isinstance(layer, NarrowLinear) for layer in layers)
    weights = [layer.narrow if is_narrow else _matrix(layer) for layer in layers]
    matrix = torch.cat(weights) if len(weights) > 1 else weights[0]
    biases = [layer.bias.detach() for layer in layers if layer.bias is not None]
    inputs = torch.float32 if is_narrow else matrix.dtype
    kind = best_product(matrix.device.type, inputs, matrix.dtype)
    return kind(matrix, torch.cat(biases) if biases else None)


def _packs(layer: Any) -> bool:
    return best_product(layer.weight.device.type, layer.weight.dtype, layer.weight.dtype) is Packed


def speed_up(model: nn.Module) -> Any:
    """For inference."""
    # The plain weights stay beside packed ones, since models read them; so a large model has none.
    is_small = sum(map(Tensor.numel, model.parameters())) <= MAX_DOUBLED_WEIGHTS
    for layer in model.modules():
        is_plain = type(layer) is nn.Linear or _is_conv1d(layer)
        if isinstance(layer, NarrowLinear) or (is_small and is_plain and _packs(layer)):
            vars(layer)["forward"] = product_of(layer)
    return model
