"""A local cluster with its Jobs API, an S3 server and Prometheus, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import yaml

import raycap
from raycap.runs.folder import RunFolder
from raycap.runs.lifecycle import RunResult
from tests.support.helpers import (
    assert_same_rows,
    cli,
    documented_plugin,
    flags,
    photo,
    stored_rows,
    write_dataset,
)
from tests.support.in_process import in_process
from tests.support.loopback import PATIENCE_S, REPOSITORY, free_port, wait_for
from tests.support.own_captioners import Brightness

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="uses logical GPUs")

STORE = {"object_store_memory": 150 << 20}
MODEL = f"{REPOSITORY / 'tests/support/slow_captioner.py'}:Slow"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head that runs no stage, and one CPU worker. No node has raycap's tests on its path."""
    from ray.cluster_utils import Cluster

    (seen := tmp_path_factory.mktemp("cluster") / "seen").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WITNESS_FOLDER", str(seen))
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        patch.setenv("RAY_metrics_report_interval_ms", "2000")
        patch.delenv("PYTHONPATH")
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": free_port(), **STORE}
        head["dashboard_agent_listen_port"] = free_port()
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            cluster.add_node(num_cpus=1, **STORE)
            cluster.url, cluster.seen = f"http://{cluster.webui_url}", seen
            yield cluster
        finally:
            cluster.shutdown()


@contextmanager
def prometheus(cluster, folder):
    """With the shipped configuration, but for its paths and its pace."""
    config = yaml.safe_load((REPOSITORY / "dashboards/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config["rule_files"] = [str(REPOSITORY / "dashboards/rules.yml")]
    (scrape,) = config["scrape_configs"]
    scrape["authorization"]["credentials_file"] = os.path.expanduser("~/.ray/auth_token")
    found = Path(cluster.head_node.get_temp_dir_path(), "prom_metrics_service_discovery.json")
    scrape["file_sd_configs"][0]["files"] = [str(found)]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        answer = requests.get(
            f"http://{address}/api/v1/query", {"query": expression}, timeout=PATIENCE_S
        )
        return answer.json()["data"]["result"]

    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address={address}")
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            yield query
        finally:
            server.terminate()


def await_dashboard(name, query):
    panels = json.loads((REPOSITORY / f"dashboards/{name}.json").read_text())["panels"]
    waiting = [t["expr"] for p in panels if "GPU" not in p["title"] for t in p["targets"]]
    assert len(waiting) >= 6
    for expression in waiting:
        wait_for(lambda: query(expression), what=expression)  # noqa: B023


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_a_job_waits_for_gpus_follows_them_and_equals_a_local_run(
    cluster, bucket, tmp_path, monkeypatch
):
    options = write_dataset(bucket, 160) | {"model": MODEL, "model_version": "1"}
    logs = []

    def captioning_on(node):
        return (cluster.seen / node.node_id).exists() or (job.done() and pytest.fail("".join(logs)))

    with ThreadPoolExecutor(1) as pool, prometheus(cluster, tmp_path) as query:
        settings = {"job": "nightly", "device": "gpu", "address": cluster.url, **options}
        job = pool.submit(raycap.submit, on_log=logs.append, **settings)
        try:
            wait_for(lambda: "Waiting for a GPU" in "".join(logs) or (job.done() and job.result()))
            time.sleep(3)
            assert not any(cluster.seen.iterdir()) and not job.done(), "".join(logs)
            first = cluster.add_node(num_cpus=0, num_gpus=1, **STORE)
            wait_for(lambda: captioning_on(first))
            second = cluster.add_node(num_cpus=0, num_gpus=1, **STORE)
            wait_for(lambda: captioning_on(second))
            await_dashboard("run", query)
            cluster.remove_node(first, allow_graceful=False)
            assert not job.done()
        except BaseException:
            print("".join(logs))
            cluster.shutdown()  # or leaving the pool would wait for the job
            raise
        cluster.seen.with_name("hurry").touch()
        await_dashboard("nightly", query)
        assert job.result(PATIENCE_S).exit_status == 0, "".join(logs)
    assert {path.name for path in cluster.seen.iterdir()} == {first.node_id, second.node_id}

    (night,) = RunFolder(options["out"]).read_json("history.json")["nights"]
    monkeypatch.delenv("WITNESS_FOLDER")  # or the captioner would ask Ray for its node
    with in_process():
        local = raycap.run(**options | {"out": tmp_path / "local"})
    assert_same_rows(RunResult(f"{options['out']}/runs/{night['name']}", {}).rows(), local.rows())


def test_a_shared_folder_is_accepted_and_the_jobs_exit_status_comes_back(cluster, tmp_path):
    options = write_dataset(tmp_path) | {"model": MODEL, "ablations": "text:sparkle"}
    done = cli("submit", *flags(options), "--address", cluster.url)
    assert done.returncode == 2 and "unknown fill 'sparkle'" in done.stdout


def test_a_path_that_the_cluster_cannot_see_is_refused(cluster, tmp_path, monkeypatch):
    options = write_dataset(tmp_path)
    monkeypatch.chdir(tmp_path)
    # Each process has a /proc/self of its own, just as each machine has its own disk.
    with pytest.raises(raycap.InputError, match=r"--images .* the cluster cannot see it"):
        raycap.submit(address=cluster.url, **options | {"images": "/proc/self/cwd/images"})
    assert not Path(options["out"]).exists()


def test_the_entry_script_works_with_rays_own_command(cluster, tmp_path):
    submit = ["ray", "job", "submit", "--address", cluster.url, "--working-dir", REPOSITORY, "--"]
    job = ["python", "jobs/entry.py", "jobs/text_study.yaml", "--dry-run"]
    done = subprocess.run([*submit, *job, *flags(write_dataset(tmp_path))], capture_output=True)
    assert done.returncode == 0 and b"shifted:median" in done.stdout, done.stdout


def test_a_wrong_token_or_a_silent_address_is_one_line(cluster, tmp_path, monkeypatch):
    options = flags(write_dataset(tmp_path) | {"model": MODEL})
    monkeypatch.setenv("RAY_AUTH_TOKEN", "not-the-token")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cases = [
            ("submit", cluster.url, "wrong or no token"),
            ("run", cluster.address, "wrong or no token"),
            ("submit", f"http://127.0.0.1:{free_port()}", "no Ray Jobs API answers"),
            ("submit", f"http://127.0.0.1:{silent.getsockname()[1]}", "no Ray Jobs API answers"),
            ("run", f"127.0.0.1:{free_port()}", "no Ray answers"),
        ]
        for command, address, message in cases:
            done = cli(command, *options, "--address", address)
            assert done.returncode == 2, done.stderr
            assert message in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr
            assert command == "run" or done.stderr.count("\n") == 1


def test_the_manuals_plugin_runs_on_two_nodes_through_to_the_report(cluster, tmp_path):
    (own := tmp_path / "only here").mkdir()
    plugin, ablations = documented_plugin(own)
    options = write_dataset(tmp_path, 6) | {"plugins": plugin, "ablations": ablations}
    options["model"] = f"{REPOSITORY / 'tests/support/own_captioners.py'}:Brightness"
    del options["metrics"]
    done = cli("submit", *flags(options), "--address", cluster.url)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = stored_rows(options["out"]).query("ablation != 'noise'")
    for row in rows.itertuples():
        expected = photo(int(row.image_id))
        expected[:21] = 255 - expected[:21] if row.ablation == "top:invert" else 0
        assert row.ablated == Brightness().caption([expected], "")[0]
        assert row.longer == len(row.ablated.split()) - len(row.original.split())
    assert len(rows) == 12 and rows["longer"].any()
    record = RunFolder(options["out"]).record()
    assert record["captioners"][0]["node"] != cluster.head_node.node_id
    page = Path(options["out"], "report.html").read_text()
    assert all(
        text in page for text in ("top:invert", ">longer<", "plugins.fill invert", "image/jpeg")
    )

    # Given directly, it is the same plug-in, and no caption is made again.
    options["ablations"] += ",text:invert"
    done = cli("run", *flags(options), "--address", cluster.address)
    assert done.returncode == 0, done.stderr
    assert RunFolder(options["out"]).record()["rows"] == {"kept": 18, "reused": 0, "made": 6}
