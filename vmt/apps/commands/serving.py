"""`vmt serve`."""

import os
from pathlib import Path

from vmt.apps.commands.common import ModelFlags, print_json
from vmt.base.console import log
from vmt.base.errors import require

_SHORTEST_TOKEN = 8


def serve(
    flags: ModelFlags,
    index: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: tuple[str, ...] = (),
    token: str | None = None,
    originals: bool = False,
    queue: int = 64,
    image_size: int | None = None,
) -> None:
    """Serve a model, or an index of photos, as a page and a JSON API.

    Args:
        index: An index's folder. Without it, --model is served.
        host: The address to listen on. Beyond loopback, a model needs a token.
        port: 0 picks a free one.
        allow_host: Names that clients may use for this machine, beside localhost and its addresses.
        token: A secret that every client must give. VMT_TOKEN sets it too, and keeps it out of the list of processes.
        originals: Give out an index's files, with their GPS tags, also beyond loopback or with --allow-host.
        queue: The most requests that may wait for the model. Any more are answered with 503.
        image_size: For a model such as SmolVLM, the longer side that is cut into tiles.
    """
    require(index or flags.model, "give --model, or --index")
    require(not (index and image_size), "--image-size is for a model that answers questions, and not for an index")
    token = os.environ.get("VMT_TOKEN") if token is None else token
    plain = token is None or (
        len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable() and " " not in token
    )
    require(plain, f"a token needs {_SHORTEST_TOKEN} or more ASCII characters, and no spaces")
    from vmt.apps.web.guards import Access
    from vmt.apps.web.server import Site, is_loopback, listen, make_app, run_server

    def announce(url: str) -> None:
        print_json({"url": url}) if flags.json else print(f"Open {url} (Ctrl-C stops it)", flush=True)

    with listen(host, port) as listener:
        public = not is_loopback(listener)
        if index:
            from vmt.apps.search.index import Index
            from vmt.apps.web.index_api import index_routes

            opened = Index(index, flags.model, flags.mode, flags.device)
            _ = opened.store
            if public and not token:
                log.warning(f"there is no --token: anyone who can reach {host} can see these photos")
            site = Site("index.html", lambda _: index_routes(opened, originals or not (public or allow_host)))
        else:
            require(token or not public, f"anyone could use the model at {host}; give --token, or set VMT_TOKEN")
            from vmt.apps.runner import Runner
            from vmt.apps.web.model_api import model_routes

            runner = Runner(flags.model or "", flags.mode, flags.device)
            site = Site("model.html", lambda metrics: model_routes(runner, metrics.batches.observe, image_size))
        access = Access(tuple(name.lower() for name in (host, *allow_host)), public, token)
        run_server(make_app(site, access, queue), listener, announce)
