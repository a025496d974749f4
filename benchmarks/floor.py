"""The least time in which a processor could make SmolVLM-256M's captions."""

import time

import torch

from raycap.nn.products import Packed, Product, has_onednn

# A tile through the tower, and a token through the decoder and through its head.
TILE_FLOP, TOKEN_FLOP, HEAD_FLOP, TILE_TOKENS, TEXT_TOKENS = 215e9, 212e6, 57e6, 66, 22


def matrix_rate(device, dtype):
    """The best rate of one large product on the whole processor, by any way, in FLOP a second."""
    rows, width, outputs = (2048, 768, 3072) if device == "cpu" else (8192, 8192, 8192)
    matrix, x = (torch.randn(n, width).to(device, dtype) for n in (outputs, rows))
    kinds, times = [Product, Packed] if device == "cpu" and has_onednn(dtype) else [Product], []
    for product in [kind(matrix) for kind in kinds] * 20:
        started = time.perf_counter()
        product(x)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * rows * width * outputs / min(times)


def distinct_tiles(request):
    return {digest for view in (request.original, *request.variants) for digest in view.key[1:]}


def least_flop(request, reply):
    """Each distinct tile once, each prompt from its first changed tile on, and each caption."""
    original = request.original.key[1:]
    firsts = [0] + [
        next(n for n, (a, b) in enumerate(zip(key[1:], original, strict=True)) if a != b)
        for key in {view.key for view in request.variants} - {request.original.key}
    ]
    read = sum((len(original) - first) * TILE_TOKENS + TEXT_TOKENS for first in firsts)
    written = sum(len(caption.tokens) for caption in (reply.original, *reply.variants))
    tiles = len(distinct_tiles(request))
    return tiles * TILE_FLOP + (read + written) * TOKEN_FLOP + written * HEAD_FLOP


def calls_of(requests, tiles_per_call):
    """As a run would hand them to its captioner."""
    calls, tiles = [[]], 0
    for request in requests:
        if calls[-1] and tiles + len(distinct_tiles(request)) > tiles_per_call:
            calls, tiles = [*calls, []], 0
        calls[-1].append(request)
        tiles += len(distinct_tiles(request))
    return calls
