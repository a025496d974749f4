"""A Llama decoder over a cache whose rows have their own lengths."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from raycap.nn.attention import Causal, attend_to_earlier
from raycap.nn.graphs import Replay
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
        self.has_stepped = False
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
        self._replay: Replay | None = None

    def copy_prefix(self, row: int, source: Sequences, source_row: int, length: int) -> None:
        self._cache[:, :, row, :, :length] = source._cache[:, :, source_row, :, :length]
        self.lengths[row] = length

    def prefill(self, first_row: int, embeds: Sequence[Tensor], last: Sequence[int]) -> Tensor:
        """Appends `embeds` to consecutive rows. Returns the logits of each one's `last` tokens."""
        padded = pad_sequence(list(embeds), batch_first=True)
        hidden = self._forward(first_row, padded, *self._places(first_row, padded))
        wanted = []
        for offset, (row_embeds, count) in enumerate(zip(embeds, last, strict=True)):
            self.lengths[first_row + offset] += len(row_embeds)
            wanted.append(hidden[offset, len(row_embeds) - count : len(row_embeds)])
        return self._model.logits(torch.cat(wanted))

    def step(self, tokens: Tensor) -> Tensor:
        positions, seen = self._places(0, tokens)
        self.lengths = [length + tokens.shape[1] for length in self.lengths]
        # The first step compiles and loads kernels, which a graph cannot record.
        if not (tokens.is_cuda and tokens.shape[1] == 1 and self._model.has_stepped):
            self._model.has_stepped |= tokens.shape[1] == 1
            return self._logits(tokens, positions, seen)
        if not self._replay or len(self._replay.inputs[0]) < len(tokens):
            self._replay = Replay(partial(self._logits, seen=self._spare + 1), tokens, positions)
        return self._replay(tokens, positions)

    def keep(self, rows: Sequence[int]) -> None:
        seen = max(self.lengths) + 1
        if len(rows) > self._cache.shape[2]:
            self._cache, self._replay = self._cache[:, :, list(rows)], None
        elif moved := [place for place, row in enumerate(rows) if place != row]:
            sources = [rows[place] for place in moved]
            self._cache[:, :, moved, :, :seen] = self._cache[:, :, sources, :, :seen]
        self.lengths = [self.lengths[row] for row in rows]

    def copy(self) -> Sequences:
        twin = copy.copy(self)
        twin._cache, twin.lengths = self._cache.clone(), list(self.lengths)
        twin._replay = None
        return twin

    def adjust(self, scores: Tensor) -> Tensor:
        return scores

    def _places(self, first_row: int, new: Tensor) -> tuple[Tensor, int]:
        """The positions of [rows, n] new tokens, and how much of the cache they see."""
        starts, count = self.lengths[first_row : first_row + len(new)], new.shape[1]
        positions = (torch.tensor(starts)[:, None] + torch.arange(count)).clamp_(max=self._spare)
        seen = min(max(starts) + count, self._spare + 1)
        return positions.to(new.device, non_blocking=True), seen

    def _logits(self, tokens: Tensor, positions: Tensor, seen: int) -> Tensor:
        return self._model.logits(self._forward(0, self._model.embed(tokens), positions, seen))

    def _forward(self, first_row: int, x: Tensor, positions: Tensor, seen: int) -> Tensor:
        model, rows = self._model, len(x)
        heads, kv_heads, half = model.heads, model.kv_heads, model.head_dim // 2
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
