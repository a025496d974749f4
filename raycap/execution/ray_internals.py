"""All use of Ray's private names. None of it alters a Ray that the user started."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger(__name__)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def starting_offline() -> Iterator[None]:
    """Ray's API server asks the cloud metadata addresses what cloud it is on, even with the
    dashboard and usage statistics off. Nothing here needs that process, so it is not started.
    Nor are the autoscaler and the relay of logs, which would slow the start for nothing.
    """
    from ray._private import node, ray_constants

    with (
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        _replaced(node.Node, "start_monitor", lambda _: None),
        _replaced(node.Node, "start_log_monitor", lambda _: None),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def retries_to_log() -> Any:
    """Ray prints each retry to stdout, which is for results."""
    from ray._private import worker

    def to_log(message: dict[str, Any], *_: Any, **__: Any) -> None:
        log.debug("%s", "\n".join(message["lines"]))

    return _replaced(worker, "print_to_stdstream", to_log)


def forget_block_stats(dataset: Any) -> None:
    """Of a running dataset. Ray keeps a kilobyte for each block of each stage, for `stats()`."""
    for operator in dataset._current_executor._topology:
        for blocks in operator.get_stats().values():
            blocks.clear()


def jobs_client(url: str, answer_s: float, upload_s: float) -> Any:
    """Ray's own client waits for ever on an address that does not answer."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            wait = answer_s if endpoint == "/api/version" else upload_s
            return super()._do_request(method, endpoint, timeout=(answer_s, wait), **options)

    return Client(url)
