"""A command, with this copy of raycap, to a cluster's Jobs API."""

import asyncio
import base64
import logging
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import requests
import yaml
from ray.exceptions import AuthenticationError

import raycap
from raycap.datasets.files import split_member
from raycap.errors import InputError, RaycapError, first_line
from raycap.execution.cluster import ANSWER_WITHIN_S, HOW_TO_GIVE_TOKEN, quiet_logs, runtime_env
from raycap.execution.ray_internals import jobs_client
from raycap.redaction import redact

log = logging.getLogger(__name__)

SPEC_VARIABLE = "RAYCAP_SPEC"
UPLOAD_S = 300
# Run on the cluster: a path is the same there if it has the same modification time.
PRINT_TIMES = (
    "import os, sys; "
    "print('times', *[os.path.exists(p) and os.stat(p).st_mtime_ns for p in sys.argv[1:]])"
)


@dataclass(frozen=True)
class Shipment:
    spec: dict[str, Any]
    sources: list[Path]
    """The user's own files and packages."""
    paths: list[tuple[str, str]]
    """With their options, the local paths that the cluster must see."""


@dataclass(frozen=True)
class Submitted:
    id: str
    exit_status: int | None
    """None if the job was not waited for."""


def send(
    address: str | None,
    command: str,
    shipment: Shipment,
    on_log: Callable[[str], Any] | None,
) -> Submitted:
    """`command` reads the spec from its stdin. With no `on_log` the job is not waited for."""
    url = _jobs_url(address)
    with quiet_logs(), _one_line_failures(url):
        client = jobs_client(url, ANSWER_WITHIN_S, UPLOAD_S)
        _refuse_unseen_paths(client, shipment.paths)
        with tempfile.TemporaryDirectory() as scratch:
            job = client.submit_job(
                entrypoint=f"echo ${SPEC_VARIABLE} | base64 -d | python -P -m raycap {command}",
                runtime_env=_runtime_env(shipment, Path(scratch)),
            )
        log.info("Submitted %s", job)
        try:
            return Submitted(job, _follow(client, job, on_log) if on_log else None)
        except BaseException as error:
            way = f"`ray job stop {job} --address {redact(url)}`"
            error.add_note(f"the job goes on; end it with {way}")
            raise


def _jobs_url(address: str | None) -> str:
    if not (address := address or os.environ.get("RAY_API_SERVER_ADDRESS")):
        raise InputError("--address is required: the cluster's dashboard, as http://HOST:8265")
    if "://" in address and not address.startswith(("http://", "https://")):
        raise InputError(f"--address {address}: give the dashboard's URL, as http://HOST:8265")
    return address if "://" in address else f"http://{address}"


@contextmanager
def _one_line_failures(url: str) -> Iterator[None]:
    def failure(kind: type[RaycapError], cause: str, error: Exception) -> RaycapError:
        notes = getattr(error, "__notes__", [])
        return (RaycapError if notes else kind)("; ".join([f"{url}: {cause}", *notes]))

    try:
        yield
    except AuthenticationError as error:
        raise failure(InputError, f"wrong or no token; {HOW_TO_GIVE_TOKEN}", error) from None
    except (ConnectionError, requests.RequestException, KeyError) as error:
        raise failure(InputError, "no Ray Jobs API answers there", error) from None
    except (RuntimeError, ValueError) as error:
        raise failure(InputError, f"{first_line(error):.300}", error) from None


def _refuse_unseen_paths(client: Any, paths: list[tuple[str, str]]) -> None:
    if not paths:
        return
    with ExitStack() as stack:
        if (out := dict(paths).get("out")) and not os.path.exists(out):
            with suppress(OSError):
                os.makedirs(out)
                stack.callback(os.rmdir, out)
        files = [(key, split_member(path)[0]) for key, path in paths]
        for key, path in files:
            if not os.path.exists(path):
                raise InputError(f"--{key} {path}: no such file or folder")
        probe = client.submit_job(
            entrypoint=shlex.join(["python", "-c", PRINT_TIMES, *(path for _, path in files)])
        )
        _wait(client, probe)
        theirs = client.get_job_logs(probe).rpartition("times ")[2].split()
        client.delete_job(probe)
        for place, (key, path) in enumerate(files):
            if theirs[place : place + 1] != [str(os.stat(path).st_mtime_ns)]:
                raise InputError(
                    f"--{key} {path}: the cluster cannot see it; use s3://, or a mount that every "
                    "node has at this path"
                )


def _runtime_env(shipment: Shipment, scratch: Path) -> dict[str, Any]:
    """Modules, and not a working folder, which nodes that share a disk unpack over each other."""
    modules = [Path(raycap.__file__).parent]
    for source in dict.fromkeys(shipment.sources):
        if source.is_file():  # Ray ships only packages
            (scratch / source.stem).mkdir()
            source = Path(shutil.copy(source, scratch / source.stem / "__init__.py")).parent
        modules.append(source)
    environment = runtime_env(shipment.spec["packages"])
    # Encoded, because Ray expands ${NAME} in a variable's value.
    encoded = base64.b64encode(yaml.safe_dump(shipment.spec).encode())
    environment["env_vars"][SPEC_VARIABLE] = encoded.decode()
    return environment | {"py_modules": list(map(str, modules)), "excludes": ["__pycache__"]}


def _follow(client: Any, job: str, on_log: Callable[[str], Any]) -> int:
    async def tail() -> None:
        async for text in client.tail_job_logs(job):
            on_log(redact(text))

    try:
        asyncio.run(tail())
    except (aiohttp.ClientError, RuntimeError):
        log.warning("The stream of logs broke off; waiting for the job to end")
    info = _wait(client, job)
    if info.status == "SUCCEEDED":
        return 0
    if info.driver_exit_code not in (1, 2):  # so it did not say itself what went wrong
        log.warning("The job %s: %.300s", info.status.lower(), redact(info.message or "").strip())
        return 1
    return info.driver_exit_code


def _wait(client: Any, job: str) -> Any:
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(0.3)
    return info
