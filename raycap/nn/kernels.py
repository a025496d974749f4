"""Triton kernels that keep fp32's results on a GPU's tensor cores.

An fp32 number is nearly the sum of two bf16 terms. Both kernels split their inputs in registers, so
the terms never pass through the GPU's memory.
"""

# Triton reads annotations as its own types, so the kernels' tensors and sizes have none.
# mypy: disable-error-code="no-untyped-def"

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows, outputs and inputs of a block, its warps and its stages. All fit an L4's shared memory.
LARGE_BLOCK, SMALL_BLOCK = (128, 128, 32, 4, 4), (32, 64, 128, 4, 3)
# Large blocks are taken once there are this many, which fills a GPU.
MIN_LARGE_BLOCKS = 64


@triton.jit
def _split(x):
    high = x.to(tl.bfloat16)
    return high, (x - high.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def _sums(inputs, weights, width, scale: tl.constexpr, depth: tl.constexpr, even: tl.constexpr):
    """From pointers to the starts of some rows of each, those rows' products."""
    sums = tl.zeros((inputs.shape[0], weights.shape[0]), tl.float32)
    places = tl.arange(0, depth)
    inputs, weights = inputs[:, None] + places[None, :], weights[None, :] + places[:, None]
    for start in range(0, width, depth):
        if even:
            x, w = tl.load(inputs + start), tl.load(weights + start)
        else:
            x = tl.load(inputs + start, places[None, :] < width - start, 0.0)
            w = tl.load(weights + start, places[:, None] < width - start, 0.0)
        if w.dtype == tl.bfloat16:
            high, low = _split(x)
            sums = tl.dot(high, w, tl.dot(low, w, sums))
        else:
            sums = tl.dot((x * (1 / scale)).to(tl.float16), w, sums)
    return sums * scale


@triton.jit(do_not_specialize=["rows"])
def _linear(
    x,
    matrix,
    bias,
    residual,
    result,
    rows,
    outputs,
    width,
    gelu: tl.constexpr,
    fp16_scale: tl.constexpr,
    block_rows: tl.constexpr,
    block_outputs: tl.constexpr,
    depth: tl.constexpr,
    even: tl.constexpr,
):
    # Eight blocks of rows go through the weights together, which keeps both in the cache.
    across = tl.cdiv(outputs, block_outputs)
    down, over = tl.swizzle2d(
        tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(rows, block_rows), across, 8
    )
    # Only a block's start needs 64 bits, which saves registers.
    first_row, first_output = down.to(tl.int64) * block_rows, over.to(tl.int64) * block_outputs
    rows_left, outputs_left = rows - down * block_rows, outputs - over * block_outputs
    row, output = tl.arange(0, block_rows), tl.arange(0, block_outputs)
    inputs = x + first_row * width + tl.minimum(row, rows_left - 1) * width
    weights = matrix + first_output * width + tl.minimum(output, outputs_left - 1) * width
    sums = _sums(inputs, weights, width, 1.0, depth, even)
    if matrix.dtype.element_ty == tl.float16:  # noqa: SIM102, since Triton decides this one early
        if tl.max(tl.where(tl.abs(sums) < float("inf"), 0, 1)) > 0:
            sums = _sums(inputs, weights, width, fp16_scale, depth, even)
    if bias is not None:
        sums += tl.load(bias + first_output + output, output < outputs_left)[None, :]
    if gelu:  # its tanh form, since 1 + tanh(y) = 2 sigmoid(2y)
        sums *= tl.sigmoid(1.5957691216057308 * (sums + 0.044715 * sums * sums * sums))
    first, places = first_row * outputs + first_output, row[:, None] * outputs + output[None, :]
    inside = (row < rows_left)[:, None] & (output < outputs_left)[None, :]
    if residual is not None:
        sums += tl.load(residual + first + places, inside)
    tl.store(result + first + places, sums, inside)


def linear(
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    gelu: bool,
    residual: Tensor | None,
    fp16_scale: float,
) -> Tensor:
    outputs, width = matrix.shape
    rows, result = x.numel() // width, x.new_empty(*x.shape[:-1], outputs)
    is_large = rows > 64 and _blocks(rows, outputs, LARGE_BLOCK) >= MIN_LARGE_BLOCKS
    block = LARGE_BLOCK if is_large else SMALL_BLOCK
    *sides, warps, stages = block
    _linear[(_blocks(rows, outputs, block),)](
        x.contiguous(),
        matrix.contiguous(),
        bias,
        None if residual is None else residual.contiguous(),
        result,
        rows,
        outputs,
        width,
        gelu,
        fp16_scale,
        *sides,
        even=width % sides[2] == 0,
        num_warps=warps,
        num_stages=stages,
    )
    return result


def _blocks(rows: int, outputs: int, block: tuple[int, ...]) -> int:
    return math.ceil(rows / block[0]) * math.ceil(outputs / block[1])


@triton.jit
def _dot(a, b, sums):
    """Of two fp32 blocks. The product of their low terms is too small to count."""
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high, sums)))


@triton.jit(do_not_specialize=["count", "seen"])
def _attention(
    queries,
    keys,
    values,
    positions,
    result,
    query_strides,
    key_strides,
    count,
    seen,
    key_heads: tl.constexpr,
    group: tl.constexpr,
    head_dim: tl.constexpr,
    padded_dim: tl.constexpr,
    block_queries: tl.constexpr,
    block_keys: tl.constexpr,
):
    """FlashAttention's running softmax. The heads that share a key head go side by side."""
    blocks = tl.cdiv(count * group, block_queries)
    row = (tl.program_id(0) // blocks // key_heads).to(tl.int64)
    key_head = tl.program_id(0) // blocks % key_heads
    query = tl.program_id(0) % blocks * block_queries + tl.arange(0, block_queries)
    token, head = tl.minimum(query // group, count - 1), key_head * group + query % group
    dim = tl.arange(0, padded_dim)[None, :]
    places = row * query_strides[0] + token * query_strides[1] + head * query_strides[2]
    q = tl.load(queries + places[:, None] + dim, dim < head_dim, 0.0)
    q *= head_dim**-0.5 * 1.4426950408889634  # for powers of 2
    if positions is not None:
        last = tl.load(positions + row * count + token).to(tl.int32)[:, None]
        seen = tl.max(last) + 1
    else:
        last = seen - 1

    top = tl.full((block_queries,), -float("inf"), tl.float32)
    total = tl.zeros((block_queries,), tl.float32)
    mixed = tl.zeros((block_queries, padded_dim), tl.float32)
    first = row * key_strides[0] + key_head * key_strides[1]
    for start in range(0, seen, block_keys):
        key = start + tl.arange(0, block_keys)
        spots = first + key[:, None] * key_strides[2] + dim
        inside = (key[:, None] < seen) & (dim < head_dim)
        scores = _dot(q, tl.load(keys + spots, inside, 0.0).T, None)
        scores = tl.where(key[None, :] <= last, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * shrink + tl.sum(weights, 1)
        mixed = _dot(weights, tl.load(values + spots, inside, 0.0), mixed * shrink[:, None])

    places = ((row * count + token) * key_heads * group + head) * head_dim
    inside = (query < count * group)[:, None] & (dim < head_dim)
    tl.store(result + places[:, None] + dim, mixed / total[:, None], inside)


ATTENTION_BLOCK = (128, 64, 4, 2)


def attention(queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor | None) -> Tensor:
    """Shapes are those of `attend_to_earlier`. Keys and values are laid out alike."""
    rows, count, heads, head_dim = queries.shape
    key_heads, seen = keys.shape[1:3]
    group, padded_dim = heads // key_heads, max(16, triton.next_power_of_2(head_dim))
    block_queries, block_keys, warps, stages = ATTENTION_BLOCK
    if count * group <= 16:
        block_queries, warps = 16, 4
    if padded_dim > 64:
        block_queries, block_keys = min(64, block_queries), 32
    result = torch.empty(rows, count, heads * head_dim, device=queries.device)
    _attention[(rows * key_heads * math.ceil(count * group / block_queries),)](
        queries,
        keys,
        values,
        positions,
        result,
        queries.stride()[:3],
        keys.stride()[:3],
        count,
        seen,
        key_heads,
        group,
        head_dim,
        padded_dim,
        block_queries,
        block_keys,
        num_warps=warps,
        num_stages=stages,
    )
    return result
