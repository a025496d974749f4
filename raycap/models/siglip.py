"""SigLIP's two towers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.models.files import ModelFiles
from raycap.models.loading import load_frozen, normalized


class Siglip:
    def __init__(self, files: ModelFiles, device: str, dtype: torch.dtype = torch.float32) -> None:
        from transformers import SiglipModel

        self._files, self._model = files, load_frozen(SiglipModel, files, device, dtype)
        self.side: int = self._model.config.vision_config.image_size

    @torch.inference_mode()
    def see(self, tiles: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each tile's patches, [tiles, patches, width], and its one vector."""
        seen = self._model.vision_model(normalized(tiles, self._files, self._model))
        return seen.last_hidden_state, seen.pooler_output

    @torch.inference_mode()
    def pool(self, patches: Tensor, weights: np.ndarray) -> Tensor:
        """One tile's vector, as if only some patches were there: one for each row of `weights`."""
        head = self._model.vision_model.head
        bias = torch.from_numpy(weights).to(patches).clamp(min=1e-9).log()
        probes = head.probe.expand(1, len(weights), -1)
        pooled = head.attention(probes, patches[None], patches[None], attn_mask=bias)[0][0]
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
        vectors = [self._model.text_model(some).pooler_output for some in tokens.split(32)]
        return F.normalize(torch.cat(vectors).float())

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self._files.folder(weights=False))
