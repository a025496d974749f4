"""SeaweedFS as an S3 server on loopback, behind the faulty proxy. `weed` must be on the PATH."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.support.faulty_proxy import FaultyProxy
from tests.support.loopback import endpoint_port, free_port, wait_for

BUCKET = "study"


class Seaweed:
    def __init__(self, folder):
        if not shutil.which("weed"):
            sys.exit("This needs SeaweedFS's `weed` on the PATH; conda-forge has it as seaweedfs.")
        self._folder, self.port = Path(folder), free_port()
        self._folder.mkdir()
        keys = {
            "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
            "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {
            "name": "test",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        self._command += [
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=2000",
            "-volume.max=64",
        ]
        self._command += ["-s3", f"-s3.port={self.port}", f"-s3.config={folder}/s3.json"]
        self._command += [f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        for role in ("master", "volume", "filer"):
            self._command += [f"-{role}.port={free_port()}", f"-{role}.port.grpc={free_port()}"]

    def __enter__(self):
        import boto3
        from botocore.config import Config

        self.start()
        self.proxy = FaultyProxy(endpoint_port(), self.port)
        config = Config(retries={"mode": "standard", "total_max_attempts": 5})
        self._client = boto3.client(
            "s3", endpoint_url=f"http://127.0.0.1:{self.port}", config=config
        )
        try:
            wait_for(self._takes_writes, 60, "SeaweedFS")
        except TimeoutError:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.proxy.close()
        self.kill()

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, cwd=self._folder
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def upload(self, files):
        """`files` gives (key, local path)."""

        def put(file):
            self._client.put_object(Bucket=BUCKET, Key=file[0], Body=Path(file[1]).read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, files))

    def _takes_writes(self):
        with suppress(Exception):
            self._client.create_bucket(Bucket=BUCKET)
        with suppress(Exception):
            return self._client.put_object(Bucket=BUCKET, Key="probe", Body=bytes(100_000))
