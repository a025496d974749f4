"""Sizes the actor pools from the cluster, so that all of them fit at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from raycap.captioners.engine import GPU_PACKETS_PER_CALL
from raycap.spec import ComputeSpec

# More threads than this gain less than another captioner would.
CPU_CAPTIONER_THREADS = 8
# With no node alive, their size is unknown, and any can give this many.
COLD_THREADS, COLD_ABLATORS = 2, 8
# Beside the weights: the libraries, the weights' packed copies and a batch.
WORKING_BYTES = 2 << 30
# Enough that one actor's pauses, between packets and for encoding, do not idle a server.
REQUESTS_PER_CLIENT, MAX_CLIENTS = 4, 16
GPU_CAPTIONER_THREADS = 2
# The share of a CPU that a light actor reserves.
TOKEN_CPU = 0.001
# What a busy thread reserves. Just under a core, so that a full node has room for light actors.
CORE_SHARE = 0.97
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
    memory: int | None = None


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
    model_bytes: int = 0,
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
        ablate = Pool(ablators, min(ablators, total), CORE_SHARE)
    else:
        threads = min(CPU_CAPTIONER_THREADS, max(0, *cores) or COLD_THREADS)
        threads = min([threads, *(count for count in cores if count >= threads / 2)])
        memories = [int(node.get("memory", 0)) for node in nodes]
        needed = model_bytes + WORKING_BYTES
        room = sum(
            min(count // threads, max(1, memory // needed))
            for count, memory in zip(cores, memories, strict=True)
        )
        most = capped(max(room, MAX_CAPTIONERS * can_grow), bounds.captioners)
        # Just short of its threads: the other stages need little, and share those cores.
        caption = Pool(most, min(most, max(1, room)), threads * CORE_SHARE, 0, threads)
        if can_grow:  # only reservations keep Ray from crowding a node
            usable = [memory for count, memory in zip(cores, memories, strict=True) if count]
            caption = replace(caption, memory=min(needed, max(usable, default=needed)))
        ablators = capped(min(sum(cores) or COLD_ABLATORS, 64), bounds.ablators)
        ablate = Pool(ablators, min(ablators, 2))
    light = capped(min(MAX_LIGHT, 1 + caption.most // 2))
    # With any share of a CPU, Ray Data starves this last stage whenever an earlier pool shrinks.
    return Pools(ablate=ablate, caption=caption, score=Pool(light, cpus=0))


def remote_pool(requests: int, packets: int) -> Pool:
    """Clients of an endpoint, whose threads add up to the job's bound on open requests."""
    most = max(1, min(requests // REQUESTS_PER_CLIENT, MAX_CLIENTS, packets))
    clients = max(range(1, most + 1), key=lambda count: (requests // count * count, count))
    return Pool(clients, clients, threads=requests // clients)
