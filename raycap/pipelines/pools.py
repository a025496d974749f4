"""Sizes the actor pools from the cluster, so that all of them fit at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raycap.spec import PoolBounds

# More threads than this gain less than another captioner would.
CPU_CAPTIONER_THREADS = 8
CPU_CAPTIONER_BYTES = 3 << 30
GPU_CAPTIONER_THREADS = 2
GPU_PACKETS_PER_CALL = 4
# The share of a CPU that a light actor reserves. A hundred of them fit beside a captioner.
TOKEN_CPU = 0.005


@dataclass(frozen=True)
class Pool:
    most: int
    first: int = 1
    """How many to start with. A pool goes on with as few as one."""
    cpus: float = TOKEN_CPU
    gpus: float = 0
    threads: int = 1
    packets_per_call: int = 1


@dataclass(frozen=True)
class Pools:
    read: Pool
    ablate: Pool
    caption: Pool
    score: Pool


def size_pools(
    nodes: Sequence[Mapping[str, float]], use_gpus: bool, packets: int, bounds: PoolBounds
) -> Pools:
    """`nodes` holds each live node's Ray resources."""
    cores = [int(node.get("CPU", 0)) for node in nodes]
    total = max(1, sum(cores))

    def capped(count: int, bound: int | None = None) -> int:
        return max(1, min(bound or count, packets))

    if use_gpus:
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        most = capped(gpus, bounds.captioners)
        # It reserves no CPU, so no other actor can ever keep it off its GPU's node.
        caption = Pool(
            most, min(most, max(1, gpus)), 0, 1, GPU_CAPTIONER_THREADS, GPU_PACKETS_PER_CALL
        )
        # Feeding GPUs is real work: a core each, where one can be left for the light actors.
        spare = total - 1
        ablators = capped(max(spare, 2), bounds.ablators)
        ablate = Pool(ablators, min(ablators, max(1, spare)), 1 if spare >= 2 else TOKEN_CPU)
    else:
        threads = min(CPU_CAPTIONER_THREADS, max(1, *cores))
        threads = min([threads, *(count for count in cores if count >= threads / 2)])
        room = sum(
            min(count // threads, max(1, int(node.get("memory", 0) // CPU_CAPTIONER_BYTES)))
            for count, node in zip(cores, nodes, strict=True)
        )
        most = capped(room, bounds.captioners)
        # One core short of its threads: the other stages need little, and share that core.
        caption = Pool(most, min(most, max(1, room)), max(0.5, threads - 1), 0, threads)
        ablate = Pool(capped(min(total, 64), bounds.ablators))
    light = capped(min(16, 1 + caption.most // 2))
    return Pools(read=Pool(light), ablate=ablate, caption=caption, score=Pool(light))
