"""What differs on a GPU: transfers, and how much fits."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


def use_threads(threads: int | None) -> None:
    """Also turns TF32 off: its 10 bits of mantissa are few enough to flip captions."""
    if threads:
        torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """The copy to a GPU runs on a stream of its own, beside the work that is queued already."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor
    computing, copying = torch.cuda.current_stream(device), _copying_stream(device)
    with torch.cuda.stream(copying):
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    tensor.record_stream(computing)
    return tensor


class Headroom:
    """How many times over the work since the last question would fit in the GPU's memory."""

    SAFE_SHARE = 0.7

    def __init__(self, cuda: Any = torch.cuda) -> None:
        self._cuda = cuda
        cuda.reset_peak_memory_stats()

    def __call__(self) -> float:
        cuda, held = self._cuda, self._cuda.memory_allocated()
        needed = cuda.max_memory_allocated() - held
        cuda.reset_peak_memory_stats()
        free = cuda.mem_get_info()[0] + cuda.memory_reserved() - held
        return self.SAFE_SHARE * free / max(1, needed)
