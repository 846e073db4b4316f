"""The application around the routes of an index or a model, and listening."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from vmt.apps.web.admission import Admission
from vmt.apps.web.guards import Access, Guard, error
from vmt.apps.web.metrics import Counted, Metrics
from vmt.apps.web.parameters import in_plain_words
from vmt.base.errors import UnreadableFile, VmtError, require

_STATIC = Path(__file__).with_name("static")


@dataclass(frozen=True)
class Site:
    page: str
    """The file in `static` that is its home page."""
    routes: Callable[[Metrics], APIRouter]


def make_app(site: Site, access: Access, queue: int) -> FastAPI:
    require(queue > 0, f"--queue must be positive, not {queue}")
    app = FastAPI(title="vmt", docs_url=None, redoc_url=None)  # those two pages load scripts from elsewhere
    app.state.admission = Admission(queue)
    metrics = Metrics(app.state.admission)
    app.add_middleware(Guard, access=access)
    app.add_middleware(Counted, metrics=metrics)
    _explain_errors(app)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the model is ready, however long the queue is."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/api/login", include_in_schema=False)
    async def login(response: Response) -> None:
        """A page's pictures cannot send the token in a header."""
        response.set_cookie(*access.cookie, httponly=True, samesite="strict")

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / site.page, headers={"Cache-Control": "no-cache"})

    app.include_router(site.routes(metrics))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _explain_errors(app: FastAPI) -> None:
    @app.exception_handler(VmtError)
    async def wrong_call(request: Request, fault: VmtError) -> Response:
        return error(
            400, f"the picture cannot be read: {fault.cause}" if isinstance(fault, UnreadableFile) else str(fault)
        )

    @app.exception_handler(HTTPException)
    async def refused(request: Request, fault: HTTPException) -> Response:
        return error(fault.status_code, fault.detail, dict(fault.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def wrong_parameter(request: Request, fault: RequestValidationError) -> Response:
        return error(422, "; ".join(dict.fromkeys(map(in_plain_words, fault.errors()))))

    @app.exception_handler(ClientDisconnect)
    async def left(request: Request, fault: ClientDisconnect) -> Response:
        return error(499, "the client has left")


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def listen(host: str, port: int) -> socket.socket:
    require(0 <= port < 65536, f"--port must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as fault:
        raise VmtError(f"cannot listen on {host}, port {port}: {fault.strerror}; choose another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def run_server(app: FastAPI, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """On SIGTERM it takes no new request, answers those that it has, and returns."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    address, port = listener.getsockname()[:2]
    with _stopping_quietly(server):
        announce(f"http://{f'[{address}]' if ':' in address else address}:{port}/")
        server.run([listener])


@contextmanager
def _stopping_quietly(server: uvicorn.Server) -> Iterator[None]:
    """Once it has drained, uvicorn raises the signal again for the handler that it found."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
