"""The files that go to a cloud, checked against their own schemas and against each other."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

import raycap
from raycap.workflows.study.options import RunSpec
from tests.support.loopback import REPOSITORY


def read(name):
    return next(yaml.safe_load_all((REPOSITORY / name).read_text()))


def test_the_cluster_file_passes_rays_validation_and_is_closed_to_the_world():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(config := prepare_config(read("cluster.yaml")))  # with Ray's defaults merged in
    kinds = config["available_node_types"]
    assert kinds.pop("head")["resources"] == {"CPU": 0}
    assert all(kind["min_workers"] == 0 for kind in kinds.values())
    assert kinds["gpu"]["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert config["auth_mode"] == "token"
    assert not re.search(r"0\.0\.0\.0|ray-wheels", json.dumps(config))


def test_each_node_is_a_valid_request_to_ec2():
    import botocore.session
    from botocore.validate import validate_parameters

    launch = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    for kind in read("cluster.yaml")["available_node_types"].values():
        node = kind["node_config"]
        validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, launch.input_shape)
        assert node["InstanceType"] in launch.input_shape.members["InstanceType"].enum
        assert node["SecurityGroupIds"] and node["IamInstanceProfile"]  # or Ray makes wide ones


@pytest.mark.parametrize("name", ["rayjob", "raycronjob", "rayservice"])
def test_the_pods_are_valid_and_run_the_pinned_versions(name):
    from kubernetes_validate import validate

    spec = read(f"deploy/{name}.yaml")["spec"]
    cluster = spec.get("rayClusterConfig") or spec.get("jobTemplate", spec)["rayClusterSpec"]
    assert f"ray=={cluster['rayVersion']}\n" in (REPOSITORY / "requirements.txt").read_text()
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
        validate(pod, "1.33", strict=True)
        (container,) = pod["spec"]["containers"]
        assert container["image"] == read("cluster.yaml")["docker"]["image"]
        assert container["image"].endswith(f":{raycap.__version__}")
        account = read("deploy/serviceaccount.yaml")["metadata"]["name"]
        assert pod["spec"]["serviceAccountName"] == account
        is_hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container.get("env", [])
        assert is_hidden != ("nvidia.com/gpu" in container["resources"]["limits"])


def test_the_services_config_builds_the_explorer_but_not_without_a_token(monkeypatch, tmp_path):
    from ray.serve.schema import ServeDeploySchema

    from tests.support.random_models import save_tiny

    stated = yaml.safe_load(read("deploy/rayservice.yaml")["spec"]["serveConfigV2"])
    (explorer,) = ServeDeploySchema(**stated).applications
    build, options = resolve_name(explorer.import_path), explorer.args
    with pytest.raises(raycap.InputError, match="RAYCAP_SERVE_TOKEN"):
        build(options)
    monkeypatch.setenv("RAYCAP_SERVE_TOKEN", "a-token-of-some-length")
    assert type(build(options | {"model": save_tiny("blip", tmp_path)})).__name__ == "Application"


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("jobs/*.yaml")), ids=lambda path: path.stem)
def test_shipped_specs_wait_for_gpus(path):
    assert RunSpec(path).device == "gpu"


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
def test_the_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts.yml")
    for command in (
        ["check", "rules", REPOSITORY / "dashboards/rules.yml"],
        ["test", "rules", cases],
    ):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
