import gc
import logging
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.loopback import PATIENCE_S, endpoint_port, free_port, stay_on_loopback

HOME = tempfile.TemporaryDirectory(prefix="raycap-home-")
stay_on_loopback(HOME.name)
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # tests run side by side, so no thread may spin
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or a job's actors starve beside them)
gc.set_threshold(50_000)  # a full collection takes half a second once torch is loaded
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("RAYCAP_TEST_DATA"):
        pytest.skip("RAYCAP_TEST_DATA is not set")
    return Path(os.environ["RAYCAP_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def s3_proxy():
    from moto.server import ThreadedMotoServer

    from tests.support.faulty_proxy import FaultyProxy

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    proxy = FaultyProxy(endpoint_port(), port)
    yield proxy
    proxy.close()
    server.stop()


@pytest.fixture
def bucket(s3_proxy):
    import boto3

    name = f"bucket-{os.urandom(6).hex()}"
    boto3.client("s3").create_bucket(Bucket=name)
    yield f"s3://{name}"
    s3_proxy.heal()


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield (
            launched := playwright.chromium.launch(
                executable_path=chromium, args=["--disable-quic"], timeout=1000 * PATIENCE_S
            )
        )
        launched.close()
