"""Keeps passwords, tokens and webhooks out of all that raycap prints or stores."""

import os
import re

HIDDEN = "***"
SECRET_VARIABLES = (
    *("RAYCAP_API_KEY", "RAYCAP_WEBHOOK", "RAYCAP_SERVE_TOKEN", "RAY_AUTH_TOKEN", "HF_TOKEN"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
# A shorter value, such as `test`, would be found inside ordinary words.
MIN_SECRET_LENGTH = 8
# A password may hold an unescaped `@` or `/`. A port, and then a path with `@`, is no login.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/]+|[^\s/:@]+:(?!\d+/)[^\s@]+)@")
_BARE_LOGIN = re.compile(r"(?<![^\s'\"=(])[\w.%+-]+:(?!//)\S+@(?=[\w.\[\]:-]+)")
_URL = r"\b(?P<host>[a-z][a-z0-9+]{1,20}://[^\s/?#'\"]*)"
_QUERY = re.compile(_URL + r"(?P<path>[^\s?'\"]*)\?[^\s'\"]*[^\s'\":;,)]", re.IGNORECASE)
_PATH = re.compile(_URL + r"[/?#][^\s'\"]+", re.IGNORECASE)


def redact(text: str, *, paths: bool = False) -> str:
    """`paths` hides every URL's path too, for text in which a URL may be a webhook."""
    for name in SECRET_VARIABLES:
        secret = os.environ.get(name, "").strip()
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, HIDDEN)
    if "@" in text:
        text = _BARE_LOGIN.sub(f"{HIDDEN}@", _LOGIN.sub(f"{HIDDEN}@", text))
    if paths:
        return _PATH.sub(rf"\g<host>/{HIDDEN}", text)
    return _QUERY.sub(rf"\g<host>\g<path>?{HIDDEN}", text)
