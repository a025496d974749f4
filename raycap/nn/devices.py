"""What differs on a GPU: transfers, and how much fits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raycap.nn.linear import has_fast_bf16


def use_threads(threads: int | None) -> None:
    """Also turns TF32 off: its 10 bits of mantissa are few enough to flip captions."""
    if threads:
        torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """The copy to a GPU runs on a stream of its own, beside the work that is queued already."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor
    computing, copying = torch.cuda.current_stream(device), torch.cuda.Stream(device)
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


def training_dtype(device: str) -> torch.dtype:
    """bf16 where the hardware has it. Its rounding does no harm to learning."""
    if device == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = has_fast_bf16()
    return torch.bfloat16 if has_bf16 else torch.float32
