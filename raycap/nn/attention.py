"""Attention over long inputs, head by head through oneDNN.

torch's fused CPU kernel multiplies through MKL, at half the rate or less on AMD processors.
"""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.nn.linear import has_onednn, times_transposed

# Under this many queries, the fused kernel's single call wins.
LONG = 192
# Sums of weights that leave fp32 room on both sides.
SAFE_SUMS = 2.0**-80, 2.0**80


def _is_worth_it(like: Tensor, queries: int) -> bool:
    return queries >= LONG and has_onednn(like)


def attend_to_all(qkv: Tensor) -> Tensor:
    """[images, patches, 3, heads, head_dim] -> [images, patches, heads * head_dim]"""
    images, patches, _, heads, head_dim = qkv.shape
    if not _is_worth_it(qkv, patches):
        attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        return attended.transpose(1, 2).flatten(2)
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


def attend_to_earlier(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, cached: int
) -> Tensor:
    """[rows, n, heads, head_dim] on [rows, key heads, seen, head_dim] -> [rows, n, width].

    `mask` is [rows, 1, n * heads per key head, seen], and shows query i at most cached + i + 1
    keys. Heads that share a key head go side by side, so keys are never repeated.
    """
    rows, count, _, head_dim = queries.shape
    key_heads = keys.shape[1]
    grouped = queries.unflatten(2, (key_heads, -1)).transpose(1, 2).flatten(2, 3)
    if not _is_worth_it(queries, count) or queries.dtype != torch.float32:
        attended = F.scaled_dot_product_attention(grouped, keys, values, attn_mask=mask)
    else:
        attended, group = torch.empty_like(grouped), grouped.shape[2] // count
        for row, head, start in product(range(rows), range(key_heads), range(0, count, LONG)):
            some, shown = slice(group * start, group * (start + LONG)), cached + start + LONG
            query = grouped[row, head, some] * head_dim**-0.5
            scores = times_transposed(query, keys[row, head, :shown]).add_(
                mask[row, 0, some, :shown]
            )
            torch.softmax(scores, -1, out=scores)
            attended[row, head, some] = times_transposed(
                scores, values[row, head, :shown].T.contiguous()
            )
    return attended.unflatten(2, (count, -1)).transpose(1, 2).flatten(2)
