"""Files on S3 and HTTP servers, reached through fsspec, with retries."""

import logging
import os
import re
import time
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from vmt.base.console import log
from vmt.base.errors import Unreachable, VmtError, require
from vmt.base.files import PathLike

_URL = re.compile(r"(s3|https?):[/\\]+", re.IGNORECASE)
_PATIENCE = 300  # seconds, for a server that has answered before
_LAUNCH = uuid.uuid4().hex


class Url(Path):
    """A `Path` that prints as its URL, so that flags and settings hold either."""

    def __str__(self) -> str:
        return _URL.sub(lambda found: f"{found[1].lower()}://", super().__str__().replace(os.sep, "/"), count=1)


def is_url(path: PathLike) -> bool:
    return bool(_URL.match(os.fsdecode(path)))


def located(path: Path) -> Path:
    """A `Url` if that is what was typed. A `Path` keeps only one of its two slashes."""
    require(str(path).lower() not in ("s3:", "http:", "https:"), f"{path}// needs the name of a bucket or a server")
    if not is_url(path):
        return path
    secret = "?" in str(path) or "@" in "".join(path.parts[1:2])
    advice = "a run would record it; put credentials in ~/.netrc or, for S3, where the AWS tools read them"
    require(not secret, f"a URL with a password or a query is not read, as {advice}")
    return Url(path)


class Refused(Unreachable):
    """The server does not give a file to this user."""


class Version(NamedTuple):
    size: int
    stamp: str
    """The server's ETag or time of change, if it states one."""
    key: str
    """What a cached copy must match. With no stamp, a copy serves only the command that fetched it."""


versions: dict[str, Version] = {}
"""The files that this command has looked up. No other is fetched, whatever a table or a request names."""
checksums: dict[str, int] = {}
"""Of the whole content, for the shards that it has listed."""
_answered: set[str] = set()


def look_up(url: str) -> Version | None:
    """The file as it is now, or None if there is none. Reading fails if it changes after this."""
    try:
        versions[url] = _retried(url, lambda: _version(url), final=(FileNotFoundError, PermissionError))
    except FileNotFoundError:
        return None
    return versions[url]


def files_under(url: str, depth: int = 2) -> list[str]:
    """In a folder and in its subfolders, as paths relative to it. fsspec's `find` would pass over every error."""
    files, found = _file_system(url), set()
    try:
        entries = _retried(url, lambda: files.ls(url + "/", detail=True), final=(FileNotFoundError, PermissionError))
    except FileNotFoundError:
        return []
    start = files._strip_protocol(url) + "/"
    for entry in entries:
        name = entry["name"].removeprefix(start).rstrip("/") if entry["name"].startswith(start) else ""
        if name and entry["type"] == "file":
            found.add(name)
        elif name and depth > 1:
            found.update(f"{name}/{inner}" for inner in files_under(f"{url}/{name}", depth - 1))
    return sorted(found)


def fetch(url: str, start: int, end: int) -> bytes:
    """Those bytes or, from a server that ignores ranges, the whole file."""
    known = versions[url]

    def attempt() -> tuple[bytes, Version]:
        content, now = _file_system(url).cat_file(url, start=start, end=end), _version(url)
        if now[:2] == known[:2] and len(content) not in (end - start, known.size):
            raise EOFError(f"it sent {len(content):,} bytes of {end - start:,}")
        return content, now

    content, now = _retried(url, attempt, final=())  # a server that is starting may deny what it has
    if now[:2] != known[:2]:
        raise Unreachable(f"{url} has changed since this command began")
    return content


def _version(url: str) -> Version:
    about = _file_system(url).info(url)
    if about["type"] != "file":
        raise FileNotFoundError(url)
    require(about["size"] is not None, f"the server of {url} does not state its size")
    stamp = str(about.get("ETag") or about.get("Last-Modified") or "")
    return Version(about["size"], stamp, f"{url} {about['size']} {stamp or _LAUNCH}")


def _retried[T](url: str, call: Callable[[], T], final: tuple[type[OSError], ...]) -> T:
    """A server that has never answered gets three tries, as its name is more likely mistyped."""
    server, started, pause = "/".join(url.split("/")[:3]), time.monotonic(), 0.25
    while True:
        try:
            result = call()
            _answered.add(server)
            if pause > 0.5:
                log.info(f"{server} answers again")
            return result
        except VmtError:
            raise
        except Exception as raised:  # each protocol's library has types of its own
            error = _plain(raised)
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, final):
            raise error if isinstance(error, FileNotFoundError) else Refused(f"{url} is refused: {cause}")
        known = server in _answered or url in versions
        if time.monotonic() - started > _PATIENCE or (not known and pause >= 1):
            raise Unreachable(f"cannot read {url}: {cause}")
        if known and pause == 0.5:
            log.warning(f"cannot read {url} ({cause}); trying again for {_PATIENCE // 60} minutes")
        time.sleep(pause)
        pause = min(2 * pause, 8)


def _plain(error: BaseException) -> BaseException:
    """fsspec reports any failure to look up an HTTP address as a missing file, and keeps the true cause."""
    if isinstance(error, FileNotFoundError) and str(error).startswith("http") and error.__cause__:
        error = error.__cause__
    status = getattr(error, "status", None)
    if status in (401, 403) or type(error).__name__.endswith("CredentialsError"):
        return PermissionError(f"status {status}" if status else str(error))
    return FileNotFoundError("status 404") if status == 404 else error


def _file_system(url: str) -> Any:
    return _connected(url.partition(":")[0], os.getpid())  # a connection does not survive a fork


@cache
def _connected(protocol: str, process: int) -> Any:
    import fsspec

    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it reports the sessions that a worker inherits
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    try:
        if protocol != "s3":
            from aiohttp import ClientTimeout

            options["client_kwargs"] = {"timeout": ClientTimeout(sock_connect=10, sock_read=30), "trust_env": True}
        return fsspec.filesystem(protocol, **options)
    except ImportError:
        raise VmtError(f"reading {protocol}:// needs `pip install 'vmt[remote]'`") from None
