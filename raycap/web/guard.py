"""Refuses a request by its headers alone, before any of its body is read."""

import ipaddress
import secrets
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse

from raycap.seeding import digest

MAX_PHOTO_BYTES, MAX_PHOTOS = 25 << 20, 10
FORM_BYTES = 64 << 10
MAX_BYTES = {"/api/caption": MAX_PHOTO_BYTES + FORM_BYTES, "/api/story": 4 * MAX_PHOTO_BYTES}
SIGNED_IN = "raycap_access"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _name_in(host: str) -> str:
    """Without a scheme or a port, in lower case."""
    try:
        return urlsplit(f"//{host.rpartition('://')[2]}").hostname or ""
    except ValueError:
        return ""


def same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def pass_for(token: str) -> str:
    """What a browser holds, so that its cookie does not give the token away."""
    return digest("access", token) + digest(token, "access")


class Guard:
    def __init__(self, app: Any, token: str | None, hosts: Sequence[str]) -> None:
        self._app, self._token, self._hosts = app, token, set(map(_name_in, hosts)) - {""}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def with_headers(message: Any) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (refusal := self._refusal(Request(scope))):
            app = JSONResponse({"detail": refusal[1]}, refusal[0])
        await app(scope, receive, with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return 403, "This is not a name of this server; see --allow-host."
        is_api = path.startswith("/api/")
        is_foreign = is_api and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign or headers.get("origin", f"://{host}").lower().partition("://")[2] != host:
            return 403, "Requests from other sites are refused."
        if is_api and path != "/api/sign-in" and not self._is_signed_in(request):
            return 401, "This server needs its token."
        if "transfer-encoding" in headers:
            return 411, "An upload must state its length."
        if int(headers.get("content-length", 0)) > (most := MAX_BYTES.get(path, FORM_BYTES)):
            return 413, f"The upload is over the limit of {most / 2**20:.3g} MB."
        return None

    def _is_ours(self, host: str) -> bool:
        """A page can point a name of its own at this server, but not an address."""
        name = "" if "/" in host else _name_in(host)
        return is_loopback(name) or name in self._hosts or bool(self._token and _address(name))

    def _is_signed_in(self, request: Request) -> bool:
        if not self._token:
            return True
        bearer, cookie = (
            request.headers.get("authorization", ""),
            request.cookies.get(SIGNED_IN, ""),
        )
        return same(bearer, f"Bearer {self._token}") or same(cookie, pass_for(self._token))
