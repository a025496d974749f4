"""How much memory a checkpoint takes, and whether a device has it."""

import os
from contextlib import suppress
from pathlib import Path

from raycap.captioners.checkpoint import Checkpoint
from raycap.errors import InputError
from raycap.storage.cache import remembered

BYTES_PER_WEIGHT = {"exact": 4, "fast": 2}


def count_weights(checkpoint: Checkpoint) -> int:
    """From its config, so that no weight need be fetched."""

    def count() -> int:
        import torch
        from transformers import AutoConfig, AutoModelForImageTextToText

        from raycap.nn.loading import from_pretrained

        config = from_pretrained(AutoConfig, checkpoint.files, "its config is unusable")
        try:
            with torch.device("meta"):
                return AutoModelForImageTextToText.from_config(config).num_parameters()
        except (ValueError, ImportError):  # loading it will say why
            return 0

    return remembered("weights", checkpoint.files.revision, count)


def machine_memory() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # in a container that has a limit
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def free_gpu_memory(gpus: int) -> int:
    import torch

    return sum(torch.cuda.mem_get_info(index)[0] for index in range(gpus))


def refuse_if_too_large(model: str, weights: int, width: int, room: int, where: str) -> None:
    """`width` is the bytes of one weight."""
    if (needed := weights * width) <= room:
        return
    ways = [f"a model of under {room / width / 1e9:.2g} billion weights"]
    if (halved := weights * BYTES_PER_WEIGHT["fast"]) <= room:
        ways.append(f"this one with --precision fast ({halved / 1e9:.3g} GB)")
    raise InputError(
        f"model {model}: its weights take {needed / 1e9:.3g} GB, and {where} has "
        f"{room / 1e9:.3g} GB; what would fit is {', or '.join(ways)}"
        + ("; `gpus_per_actor` spreads a model over several GPUs" if "GPU" in where else "")
    )
