"""Attention through torch's kernel, or head by head through oneDNN where that is faster."""

import math
from functools import cache, partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.nn.products import has_onednn, times_transposed
from raycap.nn.timing import Ways, fastest

# Under this many queries, the single call of torch's CPU kernel wins.
LONG = 192
# Sums of weights that leave fp32 room on both sides.
SAFE_SUMS = 2.0**-80, 2.0**80


@cache
def own_is_faster(dtype: torch.dtype) -> bool:
    def prepare() -> Ways:
        qkv = torch.randn(1, 1024, 3, 2, 64).to(dtype)
        return {"plain": partial(_torch_to_all, qkv), "by head": partial(_own_to_all, qkv)}

    return has_onednn(dtype) and fastest(f"attention in {dtype}", "cpu", prepare) == "by head"


def _takes_own(like: Tensor, queries: int) -> bool:
    return like.is_cpu and queries >= LONG and own_is_faster(like.dtype)


def attend_to_all(qkv: Tensor) -> Tensor:
    """[images, patches, 3, heads, head_dim] -> [images, patches, heads * head_dim]"""
    return _own_to_all(qkv) if _takes_own(qkv, qkv.shape[1]) else _torch_to_all(qkv)


def _torch_to_all(qkv: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)


def _own_to_all(qkv: Tensor) -> Tensor:
    images, patches, _, heads, head_dim = qkv.shape
    if qkv.dtype == torch.bfloat16 and patches <= 2 * LONG:  # its batched product is oneDNN's too
        query, key, value = qkv.permute(2, 0, 3, 1, 4).contiguous()
        return ((query * head_dim**-0.5 @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2)
    attended = qkv.new_empty(images, patches, heads, head_dim)
    for image in range(images):
        for head in range(heads):
            query, key, value = qkv[image, :, :, head].unbind(1)
            # Centring the keys changes no weight, and keeps the scores small.
            query, key = query * (head_dim**-0.5 / math.log(2)), key - key.mean(0)
            # A softmax takes off each row's maximum only to stay in range, which is seldom needed.
            weights = times_transposed(query, key).exp2_()
            least, most = (sums := weights.sum(1, keepdim=True)).aminmax()
            if not SAFE_SUMS[0] < least <= most < SAFE_SUMS[1]:
                weights = times_transposed(query, key)
                weights.sub_(weights.amax(1, keepdim=True)).exp2_()
                sums = weights.sum(1, keepdim=True)
            mixed = times_transposed(weights, value.T.contiguous())
            torch.div(mixed, sums, out=attended[image, :, head])
    return attended.flatten(2)


class Causal:
    """Which keys each query sees: those up to its position. All layers of a pass share one."""

    def __init__(self, positions: Tensor, seen: int, group: int, dtype: torch.dtype) -> None:
        """`positions` is [rows, n], and `group` heads share a key head."""
        hidden = torch.arange(seen, device=positions.device) > positions[:, None, :, None]
        mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        self.positions = positions
        self.mask = mask.repeat_interleave(group, 2)
        """To add to scores: [rows, 1, n * group, seen]."""


def attend_to_earlier(queries: Tensor, keys: Tensor, values: Tensor, causal: Causal) -> Tensor:
    """[rows, n, heads, head_dim] on [rows, key heads, seen, head_dim] -> [rows, n, width].

    Heads that share a key head go side by side, so keys are never repeated.
    """
    rows, count, _, head_dim = queries.shape
    key_heads = keys.shape[1]
    grouped = queries.unflatten(2, (key_heads, -1)).transpose(1, 2).flatten(2, 3)
    if queries.dtype != torch.float32 or not _takes_own(queries, count):
        attended = F.scaled_dot_product_attention(grouped, keys, values, attn_mask=causal.mask)
    else:
        attended, group = torch.empty_like(grouped), grouped.shape[2] // count
        for row, head, start in product(range(rows), range(key_heads), range(0, count, LONG)):
            some = slice(group * start, group * (start + LONG))
            shown = int(causal.positions[row, start : start + LONG].max()) + 1
            query = grouped[row, head, some] * head_dim**-0.5
            scores = times_transposed(query, keys[row, head, :shown])
            scores += causal.mask[row, 0, some, :shown]
            torch.softmax(scores, -1, out=scores)
            attended[row, head, some] = times_transposed(
                scores, values[row, head, :shown].T.contiguous()
            )
    return attended.unflatten(2, (count, -1)).transpose(1, 2).flatten(2)
