"""What guards every request: its Host, the site that it comes from, and the token."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vmt.base.console import printable

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show these photos by their ids
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_OPEN = ("/", "/health")


@dataclass(frozen=True)
class Access:
    """Who may use a server. It always answers to localhost and to loopback addresses."""

    names: tuple[str, ...] = ()
    any_address: bool = False
    token: str | None = None

    @property
    def cookie(self) -> tuple[str, str]:
        """Its name and value. A browser sends it to every port of the host, so it is not the token itself."""
        value = hmac.digest((self.token or "").encode(), b"vmt's page", "sha256").hex()
        return f"vmt-{value[:8]}", value[8:]

    def refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if not self._knows(headers.get("host", "")):
            return error(400, "unknown Host; start the server with --allow-host to use this name")
        if path != "/" and (headers.get("sec-fetch-site") in ("cross-site", "same-site") or self._foreign(request)):
            return error(403, "other sites may not use this API")
        if self.token and not (path in _OPEN or path.startswith("/static/") or self._has_token(request)):
            return error(
                401, "this server needs its token, as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
            )
        return None

    def _knows(self, host: str) -> bool:
        """A site can point a name of its own at this machine; it cannot do that with an address."""
        try:
            name = urlsplit("//" + host).hostname or ""
            return name in ("localhost", *self.names) or ipaddress.ip_address(name).is_loopback or self.any_address
        except ValueError:
            return False

    def _foreign(self, request: Request) -> bool:
        """Over plain HTTP beyond loopback, a browser names the other site only in `Origin`."""
        if "origin" not in request.headers or "sec-fetch-site" in request.headers:
            return False
        origin = request.headers["origin"].partition("//")[2].lower()
        return origin != request.headers.get("host", "").lower() and origin not in self.names

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        name, value = self.cookie
        given, wanted = (
            (given.strip(), self.token) if scheme.lower() == "bearer" else (request.cookies.get(name, ""), value)
        )
        return hmac.compare_digest(given.encode(), (wanted or "").encode())


def error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": printable(message)}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self.access.refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, with_headers)
