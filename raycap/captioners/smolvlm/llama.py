"""A Llama decoder over a cache whose rows have their own lengths."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from raycap.nn.attention import Causal, attend_to_earlier
from raycap.nn.linear import product_of


def _rms_norm(norm: Any) -> Callable[[Tensor], Tensor]:
    """One kernel on a GPU, where transformers' takes six."""
    return lambda x: F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention_norm = _rms_norm(layer.input_layernorm)
        self.mlp_norm = _rms_norm(layer.post_attention_layernorm)
        self.qkv = product_of(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = product_of(attention.o_proj)
        self.gate_up, self.down = product_of(mlp.gate_proj, mlp.up_proj), product_of(mlp.down_proj)


class Llama:
    def __init__(self, text_model: Any, lm_head: Any) -> None:
        config = text_model.config
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_dim = config.head_dim
        self.embed, self.rotary = text_model.embed_tokens, text_model.rotary_emb
        self.layers = [_Layer(layer) for layer in text_model.layers]
        self._norm, self._head = _rms_norm(text_model.norm), product_of(lm_head)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(self._norm(hidden)).float()


class Sequences:
    """A batch of sequences being decoded, and their key-value cache."""

    def __init__(self, model: Llama, rows: int, longest: int) -> None:
        self._model = model
        # The last position takes the writes of padding, and no real token attends to it.
        self._spare = longest
        shape = (len(model.layers), 2, rows, model.kv_heads, longest + 1, model.head_dim)
        self._cache = model.embed.weight.new_zeros(shape)
        self.lengths = [0] * rows

    def copy_prefix(self, row: int, source: Sequences, source_row: int, length: int) -> None:
        self._cache[:, :, row, :, :length] = source._cache[:, :, source_row, :, :length]
        self.lengths[row] = length

    def prefill(self, first_row: int, embeds: Sequence[Tensor], last: Sequence[int]) -> Tensor:
        """Appends `embeds` to consecutive rows. Returns the logits of each one's `last` tokens."""
        hidden = self._forward(first_row, pad_sequence(list(embeds), batch_first=True))
        wanted = []
        for offset, (row_embeds, count) in enumerate(zip(embeds, last, strict=True)):
            self.lengths[first_row + offset] += len(row_embeds)
            wanted.append(hidden[offset, len(row_embeds) - count : len(row_embeds)])
        return self._model.logits(torch.cat(wanted))

    def step(self, tokens: Tensor) -> Tensor:
        hidden = self._forward(0, self._model.embed(tokens))
        self.lengths = [length + tokens.shape[1] for length in self.lengths]
        return self._model.logits(hidden)

    def keep(self, rows: Sequence[int]) -> None:
        seen = max(self.lengths) + 1
        if len(rows) > self._cache.shape[2]:
            self._cache = self._cache[:, :, list(rows)]
        elif moved := [place for place, row in enumerate(rows) if place != row]:
            sources = [rows[place] for place in moved]
            self._cache[:, :, moved, :, :seen] = self._cache[:, :, sources, :, :seen]
        self.lengths = [self.lengths[row] for row in rows]

    def copy(self) -> Sequences:
        twin = copy.copy(self)
        twin._cache, twin.lengths = self._cache.clone(), list(self.lengths)
        return twin

    def adjust(self, scores: Tensor) -> Tensor:
        return scores

    def _forward(self, first_row: int, x: Tensor) -> Tensor:
        model, (rows, count, _) = self._model, x.shape
        heads, kv_heads, half = model.heads, model.kv_heads, model.head_dim // 2
        starts = self.lengths[first_row : first_row + rows]
        seen = min(max(starts) + count, self._spare + 1)
        positions = torch.tensor(starts)[:, None] + torch.arange(count)
        positions = positions.clamp_(max=self._spare).to(x.device, non_blocking=True)
        row_index = torch.arange(rows, device=x.device)[:, None]
        cos, sin = (angle[:, :, None] for angle in model.rotary(x, positions))
        sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        causal = Causal(positions, seen, heads // kv_heads, x.dtype)

        caches = self._cache[:, :, first_row : first_row + rows]
        for layer, (keys, values) in zip(model.layers, caches, strict=True):
            qkv = layer.qkv(layer.attention_norm(x)).unflatten(-1, (-1, model.head_dim))
            qk = qkv[:, :, : heads + kv_heads]
            qk = torch.addcmul(qk * cos, qk.roll(half, -1), sin)
            keys[row_index, :, positions] = qk[:, :, heads:]
            values[row_index, :, positions] = qkv[:, :, heads + kv_heads :]
            attended = attend_to_earlier(
                qk[:, :, :heads], keys[:, :, :seen], values[:, :, :seen], causal
            )
            x = layer.out.add_to(x, attended)
            gate, up = layer.gate_up(layer.mlp_norm(x)).chunk(2, -1)
            x = layer.down.add_to(x, F.silu(gate).mul_(up))
        return x
