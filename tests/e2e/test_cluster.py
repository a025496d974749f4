"""Pool sizes, and runs on a two-node cluster with logical GPUs."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.execution.pools import size_pools
from raycap.runs.folder import RunFolder
from raycap.spec import ComputeSpec
from tests.support.helpers import assert_same_rows, run_trivial, write_dataset
from tests.support.loopback import PATIENCE_S, wait_for
from tests.support.trivial_captioner import DigestCaptioner

node = st.fixed_dictionaries(
    {
        "CPU": st.integers(1, 96),
        "GPU": st.integers(0, 8),
        "memory": st.sampled_from([4e9, 3e10, 4e11]),
    }
)


@given(st.lists(node, min_size=1, max_size=6), st.booleans(), st.integers(1, 5000))
def test_all_pools_fit_at_their_largest(nodes, use_gpus, packets):
    pools = size_pools(nodes, packets, ComputeSpec(), use_gpus=use_gpus, can_grow=False)
    every = [pools.ablate, pools.caption, pools.score]
    assert all(1 <= pool.first <= pool.most <= packets for pool in every)
    assert sum(pool.most * pool.cpus for pool in every) <= sum(node["CPU"] for node in nodes)
    assert all(pool.cpus <= max(node["CPU"] for node in nodes) for pool in every)
    if use_gpus:
        assert pools.caption.most == min(packets, max(1, sum(node["GPU"] for node in nodes)))


@dataclass(frozen=True)
class Witness(DigestCaptioner):
    folder: str = ""

    def caption(self, requests):
        Path(self.folder, f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']}").touch()
        wait_for(Path(self.folder).with_name("go").exists)
        return super().caption(requests)


@pytest.mark.skipif(
    Path("/dev/nvidiactl").exists(), reason="logical GPUs are for machines with none"
)
def test_each_captioner_holds_its_own_gpu_and_a_lost_node_costs_no_row(tmp_path):
    from ray.cluster_utils import Cluster

    options = write_dataset(tmp_path, 80)
    (seen := tmp_path / "seen").mkdir()
    store = {"object_store_memory": 200 << 20}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, **store}
    )
    try:
        worker = cluster.add_node(num_cpus=1, num_gpus=2, **store)
        engine = {"inner": Witness(folder=str(seen)), "tiles_per_packet": 4}
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run_trivial, options, engine, address=cluster.address)
            wait_for(
                lambda: len(list(seen.iterdir())) == 2 or (running.done() and running.result())
            )
            assert sorted(path.name.split()[1] for path in seen.iterdir()) == ["0", "1"]
            cluster.remove_node(worker, allow_graceful=False)
            seen.with_name("go").touch()
            cluster.add_node(num_cpus=1, num_gpus=1, **store)
            result = running.result(PATIENCE_S)
        calm = run_trivial(options, address=cluster.address, device="cpu", out=tmp_path / "calm")
    finally:
        cluster.shutdown()
    captioners = RunFolder(result.out).record()["captioners"]
    assert all(len(actor["gpus"]) == 1 for actor in captioners)
    assert len({(actor["node"], *actor["gpus"]) for actor in captioners}) == 3
    assert RunFolder(calm.out).record()["captioners"][0]["gpus"] == []
    assert_same_rows(result.rows(), calm.rows())
