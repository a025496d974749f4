"""HTTP that tries again after a transient failure."""

import requests
from requests.adapters import HTTPAdapter, Retry

TRANSIENT_STATUS = (408, 429, 500, 502, 503, 504)


def retrying_session(retries: int, connections: int = 10) -> requests.Session:
    """Waits as long as Retry-After asks, and else twice as long each time."""
    retry = Retry(
        retries,
        allowed_methods=None,
        status_forcelist=TRANSIENT_STATUS,
        backoff_factor=0.25,
        backoff_jitter=0.25,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=connections))
    return session
