"""Pool sizes, and runs on a two-node cluster with logical GPUs."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raycap
from raycap.execution import gpus
from raycap.execution.pools import remote_pool, size_pools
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
    assert bool(pools.caption.gpus) == use_gpus
    if use_gpus:
        assert pools.caption.most == min(packets, max(1, sum(node["GPU"] for node in nodes)))


def test_on_a_cold_cluster_pools_that_need_no_gpu_can_grow():
    head = [{"memory": 8e9}]
    pools = size_pools(head, 100_000, ComputeSpec(), use_gpus=False, can_grow=True)
    assert pools.caption.most >= 64 and pools.caption.threads > 1 and pools.ablate.most > 1


def test_a_node_gets_only_the_captioners_whose_weights_it_holds():
    node = [{"CPU": 64, "memory": 64e9}]
    small, large = (
        size_pools(node, 999, ComputeSpec(), use_gpus=False, can_grow=False, model_bytes=size)
        for size in (10**9, 28 * 10**9)
    )
    assert (small.caption.most, large.caption.most) == (8, 2)


@given(st.integers(1, 256), st.integers(1, 5000))
def test_an_endpoints_clients_keep_to_its_bound(requests, packets):
    pool = remote_pool(requests, packets)
    assert pool.most * pool.threads == requests
    assert remote_pool(64, 1000).most == 16


def test_a_gpu_that_is_declared_but_absent_is_an_error(monkeypatch):
    monkeypatch.setattr(gpus.ray, "get_gpu_ids", lambda: [0])
    monkeypatch.setattr(gpus, "has_cuda", lambda: False)
    assert gpus.actor_device() == "cpu"
    monkeypatch.delenv("RAYCAP_SIMULATED_GPUS")
    with pytest.raises(raycap.InputError, match="or pass --device cpu"):
        gpus.actor_device()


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
def test_each_captioner_holds_its_own_gpu_and_none_on_a_cpu(tmp_path, caplog):
    from ray.cluster_utils import Cluster

    options = write_dataset(tmp_path, 40)
    (seen := tmp_path / "seen").mkdir()
    store = {"object_store_memory": 200 << 20}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, **store}
    )
    try:
        with caplog.at_level(logging.INFO), pytest.raises(raycap.RaycapError, match="no GPU came"):
            run_trivial(options, address=cluster.address, device="gpu", gpu_wait=0.05)
        assert "Waiting for a GPU; giving up in" in caplog.text
        cluster.add_node(num_cpus=1, num_gpus=2, **store)
        engine = {"inner": Witness(folder=str(seen)), "tiles_per_packet": 4}
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run_trivial, options, engine, address=cluster.address)
            wait_for(
                lambda: len(list(seen.iterdir())) == 2 or (running.done() and running.result())
            )
            assert sorted(path.name.split()[1] for path in seen.iterdir()) == ["0", "1"]
            seen.with_name("go").touch()
            result = running.result(PATIENCE_S)
        calm = run_trivial(options, address=cluster.address, device="cpu", out=tmp_path / "calm")
    finally:
        cluster.shutdown()
    captioners = RunFolder(result.out).record()["captioners"]
    assert all(len(actor["gpus"]) == 1 for actor in captioners)
    assert len({(actor["node"], *actor["gpus"]) for actor in captioners}) == 2
    assert RunFolder(calm.out).record()["captioners"][0]["gpus"] == []
    assert_same_rows(result.rows(), calm.rows())
