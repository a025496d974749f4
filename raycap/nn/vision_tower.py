"""The SigLIP tower and connector of an Idefics3 model, with fused layers."""

from typing import Any

import torch
from torch import Tensor

from raycap.nn.attention import attend_to_all
from raycap.nn.linear import product_of, speed_up


class SiglipLayer:
    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        self.heads = attention.num_heads
        self.attention_norm, self.mlp_norm = layer.layer_norm1, layer.layer_norm2
        self.qkv = product_of(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = product_of(attention.out_proj)
        self.up, self.down = product_of(layer.mlp.fc1), product_of(layer.mlp.fc2)

    def __call__(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        x = self.out.add_to(x, attend_to_all(qkv))
        return self.down.add_to(x, self.up.gelu(self.mlp_norm(x)))


@torch.inference_mode()
def _positions(embeddings: Any) -> Tensor:
    """What the model adds to the patches of a whole tile. Its own rounding picks them."""
    side, weight = embeddings.num_patches_per_side, embeddings.patch_embedding.weight
    tile = weight.new_zeros(1, 3, *[side * embeddings.patch_size] * 2)
    with embeddings.patch_embedding.register_forward_hook(lambda *call: call[-1] * 0):
        return embeddings(tile, weight.new_ones(1, side, side, dtype=torch.bool)).contiguous()


class VisionTower:
    def __init__(self, model: Any, image_processor: Any) -> None:
        embeddings = model.vision_model.embeddings
        self._side, self._patch = embeddings.num_patches_per_side, embeddings.patch_size
        self._project = product_of(embeddings.patch_embedding)
        self._positions = _positions(embeddings)
        self._layers = [SiglipLayer(layer) for layer in model.vision_model.encoder.layers]
        self._norm = model.vision_model.post_layernorm
        self._connector = speed_up(model.connector)
        self._device, self._dtype = self._norm.weight.device, self._norm.weight.dtype
        self._levels = 1 / image_processor.rescale_factor
        self._mean = torch.tensor(image_processor.image_mean, device=self._device)
        self._std = torch.tensor(image_processor.image_std, device=self._device)

    @torch.inference_mode()
    def __call__(self, tiles: Tensor) -> Tensor:
        """uint8 [tiles, size, size, 3] -> [tiles, image tokens, text width]"""
        pixels = tiles.to(self._device).float().div_(self._levels).sub_(self._mean).div_(self._std)
        grid = pixels.to(self._dtype).view(len(tiles), *[self._side, self._patch] * 2, 3)
        patches = grid.permute(0, 1, 3, 5, 2, 4).reshape(len(tiles), self._side**2, -1)
        x = self._project(patches).add_(self._positions)
        for layer in self._layers:
            x = layer(x)
        return self._connector(self._norm(x))
