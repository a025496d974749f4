"""Replays a GPU's work as a CUDA graph. Launching a decoder's step takes longer than running it."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


class _Recorder:
    """All graphs share one stream and one pool of memory, or each would reserve its own."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream(priority=-1)  # none that `to_device` can get
        self._last: torch.cuda.CUDAGraph | None = None  # a pool ends with its last graph

    def __call__(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also wait for the GPU and empty its allocator.
        with torch.cuda.stream(self._stream):
            pool = self._last.pool() if self._last else None
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = work()
            finally:
                graph.capture_end()
        self._last = graph
        return graph, output


_recorder = cache(_Recorder)


class Replay:
    """`work` on tensors of these shapes. It must read nothing back from the GPU."""

    def __init__(self, work: Callable[..., Tensor], *inputs: Tensor) -> None:
        self.inputs = [tensor.clone() for tensor in inputs]
        self._graph, self._output = _recorder()(lambda: work(*self.inputs))

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Given fewer rows, it repeats the others' last work and leaves them out."""
        for held, given in zip(self.inputs, inputs, strict=True):
            held[: len(given)] = given
        self._graph.replay()
        return self._output[: len(inputs[0])].clone()  # another graph may use the same memory
