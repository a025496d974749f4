"""The SigLIP tower and connector of an Idefics3 model, with fused and pre-packed layers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.models.linear import FastLinear, has_onednn, times_transposed


def _attend(qkv: Tensor) -> Tensor:
    """[tiles, patches, 3, heads, head_dim] -> [tiles, patches, heads * head_dim]"""
    if qkv.dtype != torch.float32 or not has_onednn(qkv):
        attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        return attended.transpose(1, 2).flatten(2)
    # Head by head through oneDNN: the fused CPU kernel multiplies through MKL, at half the rate.
    tiles, patches, _, heads, head_dim = qkv.shape
    attended = qkv.new_empty(tiles, patches, heads, head_dim)
    for tile in range(tiles):
        for head in range(heads):
            query, key, value = qkv[tile, :, :, head].unbind(1)
            scores = times_transposed(query * head_dim**-0.5, key.contiguous())
            torch.softmax(scores, -1, out=scores)
            attended[tile, :, head] = times_transposed(scores, value.T.contiguous())
    return attended.flatten(2)


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        self.heads = attention.num_heads
        self.attention_norm, self.mlp_norm = layer.layer_norm1, layer.layer_norm2
        self.qkv = FastLinear(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = FastLinear(attention.out_proj)
        self.up, self.down = FastLinear(layer.mlp.fc1), FastLinear(layer.mlp.fc2)

    def __call__(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        x = self.out.add_to(x, _attend(qkv))
        return self.down.add_to(x, self.up.gelu(self.mlp_norm(x)))


class VisionTower:
    def __init__(self, model: Any, image_processor: Any) -> None:
        self._embeddings = model.vision_model.embeddings
        self._layers = [_Layer(layer) for layer in model.vision_model.encoder.layers]
        self._norm = model.vision_model.post_layernorm
        self._connector = model.connector
        self._connector.modality_projection = FastLinear(model.connector.modality_projection.proj)
        self._device, self._dtype = self._norm.weight.device, self._norm.weight.dtype
        self._levels = 1 / image_processor.rescale_factor
        self._mean = torch.tensor(image_processor.image_mean, device=self._device)
        self._std = torch.tensor(image_processor.image_std, device=self._device)

    @torch.inference_mode()
    def __call__(self, tiles: Tensor) -> Tensor:
        """uint8 [tiles, size, size, 3] -> [tiles, image tokens, text width]"""
        pixels = tiles.to(self._device).float().div_(self._levels).sub_(self._mean).div_(self._std)
        side = self._embeddings.num_patches_per_side
        every_patch = torch.ones(len(tiles), side, side, dtype=torch.bool, device=self._device)
        x = self._embeddings(pixels.permute(0, 3, 1, 2).to(self._dtype), every_patch).contiguous()
        for layer in self._layers:
            x = layer(x)
        return self._connector(self._norm(x))
