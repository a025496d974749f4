"""SigLIP's two towers."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.nn.loading import from_pretrained, load_frozen, normalized
from raycap.nn.vision_tower import SiglipLayer


def _fused(tower: Any) -> Callable[[Tensor], Tensor]:
    layers = list(map(SiglipLayer, tower.encoder.layers))
    return lambda x: reduce(lambda hidden, layer: layer(hidden), layers, x)


class Siglip:
    def __init__(self, files: ModelFiles, device: str, dtype: torch.dtype = torch.float32) -> None:
        from transformers import SiglipModel

        self._files, self._model = files, load_frozen(SiglipModel, files, device, dtype)
        if self._model.config.vision_config.hidden_act != "gelu_pytorch_tanh":
            raise InputError(f"model {files.name}: not a standard SigLIP")
        self.side: int = self._model.config.vision_config.image_size

    @torch.inference_mode()
    def see(self, tiles: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each tile's patches, [tiles, patches, width], and its one vector."""
        tower = self._model.vision_model
        x = tower.embeddings(normalized(tiles, self._files, self._model))
        patches = tower.post_layernorm(self._vision(x.contiguous()))
        return patches, self._pool(patches, patches.new_zeros(1, patches.shape[1]))[:, 0]

    @torch.inference_mode()
    def pool(self, patches: Tensor, weights: np.ndarray) -> Tensor:
        """One tile's vector, as if only some patches were there: one for each row of `weights`."""
        return self._pool(patches[None], torch.from_numpy(weights).to(patches).clamp(1e-9).log())[0]

    def _pool(self, patches: Tensor, bias: Tensor) -> Tensor:
        """The model's own head, once for each row of `bias`."""
        head = self._model.vision_model.head
        attention, given = head.attention, (head.probe, patches, patches)
        weights = zip(
            given, attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
        )
        probe, keys, values = (
            F.linear(*part).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for part in weights
        )
        shares = (probe @ keys.mT * attention.head_dim**-0.5 + bias).softmax(-1)
        pooled = attention.out_proj((shares @ values).transpose(1, 2).flatten(2))
        return pooled + head.mlp(head.layernorm(pooled))

    @torch.inference_mode()
    def read(self, texts: Sequence[str]) -> Tensor:
        """It was trained on lower-case text padded to full length, and needs the same."""
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )["input_ids"].to(self._model.device)
        tower = self._model.text_model
        last = torch.cat([self._text(tower.embeddings(some))[:, -1] for some in tokens.split(16)])
        return F.normalize(tower.head(tower.final_layer_norm(last)).float())

    @cached_property
    def _vision(self) -> Callable[[Tensor], Tensor]:
        return _fused(self._model.vision_model)

    @cached_property
    def _text(self) -> Callable[[Tensor], Tensor]:
        return _fused(self._model.text_model)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return from_pretrained(AutoTokenizer, self._files, "it has no tokenizer")
