"""Listening, and what guards every request."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from vmt.apps.search.index import Index
from vmt.apps.web.api import routes
from vmt.base.console import log, printable
from vmt.base.errors import VmtError, require

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show these photos by their ids
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def make_app(index: Index, names: Sequence[str] = (), any_address: bool = False) -> FastAPI:
    """Answers to localhost and `names`; with `any_address`, also to any IP address."""
    app = FastAPI(title="vmt", docs_url=None, redoc_url=None)  # those two pages load scripts from elsewhere
    allowed = {"localhost", *(name.lower() for name in names)}

    def refusal(request: Request) -> Response | None:
        # A site can point a name of its own at this machine; it cannot do that with an address.
        try:
            name = urlsplit("//" + request.headers.get("host", "")).hostname or ""
            known = name in allowed or ipaddress.ip_address(name).is_loopback or any_address
        except ValueError:
            known = False
        if not known:
            return _error(400, "unknown Host; start the server with --allow-host to use this name")
        if request.url.path != "/" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return _error(403, "other sites may not use this API")
        return None

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = refusal(request) or await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(VmtError)
    def wrong_call(request: Request, error: VmtError) -> Response:
        return _error(400, str(error))

    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        return _error(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    def wrong_parameter(request: Request, error: RequestValidationError) -> Response:
        return _error(422, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    app.include_router(routes(index))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": printable(message)}, status)


def run_server(index: Index, host: str, port: int, names: Sequence[str], announce: Callable[[str], None]) -> None:
    require(0 <= port < 65536, f"--port must be from 0 to 65535, not {port}")
    _ = index.store
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise VmtError(f"cannot listen on {host}, port {port}: {error.strerror}; choose another --port") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        address, port = listener.getsockname()[:2]
        public = not ipaddress.ip_address(address).is_loopback
        if public:
            log.warning(f"there is no login: anyone who can reach {address} can see these photos")
        app = make_app(index, [host, *names], public)
        if index.embedder.runner.model.card.text:
            index.search("a photo")  # the first visitor should not wait for the model
        announce(f"http://{f'[{address}]' if ':' in address else address}:{port}/")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
