"""Keeps a test's or a benchmark's Ray and S3 clients on this machine."""

import os
import random
import socket
import time
from contextlib import suppress
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PATIENCE_S = 1800
"""Ends a test that hangs. It is far beyond what the slowest machine needs for any one wait."""


def stay_on_loopback(home):
    """Call before importing Ray. `home` is an empty folder, which becomes the home folder.

    Ray's head asks the cloud metadata addresses for its provider unless the home folder has a
    bootstrap file, and boto3 asks them for credentials.
    """
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    for name in [name for name in os.environ if name.startswith("AWS_")] + ["RAY_ADDRESS"]:
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        PYTHONPATH=str(REPOSITORY),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_DATA_USAGE_DISABLED="1",
        RAY_USAGE_STATS_REPORT_URL="file:///dev/null",
        RAYCAP_SIMULATED_GPUS="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        AWS_ACCESS_KEY_ID="test-access-key",
        AWS_SECRET_ACCESS_KEY="test-secret-key",
        AWS_DEFAULT_REGION="us-east-1",
    )


def endpoint_port():
    return int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])


def free_port():
    """Above Ray's workers' ports and below the system's own picks, so that it stays free."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20000, 32768)))
            return probe.getsockname()[1]


def wait_for(condition, seconds=PATIENCE_S, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return found
