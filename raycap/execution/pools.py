"""Sizes the actor pools from the cluster, so that all of them fit at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raycap.spec import ComputeSpec

# More threads than this gain less than another captioner would.
CPU_CAPTIONER_THREADS = 8
CPU_CAPTIONER_BYTES = 3 << 30
GPU_CAPTIONER_THREADS = 2
GPU_PACKETS_PER_CALL = 4
# The share of a CPU that a light actor reserves.
TOKEN_CPU = 0.001
# Feeding GPUs is real work. Just under a core each, so that a node full of ablators still has
# room for the light actors.
ABLATOR_CPU = 0.97
# Where nodes can join. The cluster's own limit on its workers is the one that usually binds.
MAX_CAPTIONERS, MAX_ABLATORS, MAX_LIGHT = 64, 512, 14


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
    ablate: Pool
    caption: Pool
    score: Pool


def size_pools(
    nodes: Sequence[Mapping[str, float]],
    packets: int,
    spec: ComputeSpec,
    *,
    use_gpus: bool,
    can_grow: bool,
) -> Pools:
    """`nodes` holds each live node's Ray resources. `can_grow`: more of them may join."""
    cores = [int(node.get("CPU", 0)) for node in nodes]
    total, bounds = max(1, sum(cores)), spec.pools

    def capped(count: int, bound: int | None = None) -> int:
        return max(1, min(bound or count, packets))

    if use_gpus:
        share = spec.gpus_per_actor
        gpus = [int(node.get("GPU", 0)) for node in nodes]
        room = sum(int(1 / share) * count if share < 1 else int(count / share) for count in gpus)
        most = capped(max(room, MAX_CAPTIONERS * can_grow), bounds.captioners)
        # It reserves no CPU, so no other actor can ever keep it off its GPU's node.
        caption = Pool(
            most, min(most, max(1, room)), 0, share, GPU_CAPTIONER_THREADS, GPU_PACKETS_PER_CALL
        )
        ablators = capped(max(total, MAX_ABLATORS * can_grow), bounds.ablators)
        ablate = Pool(ablators, min(ablators, total), ABLATOR_CPU)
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
        ablators = capped(min(total, 64), bounds.ablators)
        ablate = Pool(ablators, min(ablators, 2))
    light = capped(min(MAX_LIGHT, 1 + caption.most // 2))
    return Pools(ablate=ablate, caption=caption, score=Pool(light))
