"""`vmt serve --model` with 16 clients, beside `vmt.Classifier` and a plain server of FastAPI and timm; then overloaded.

python -m benchmarks.serving PHOTOS [--count 160] [--overload 60]
"""

import asyncio
import io
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
import tyro

import vmt
from benchmarks.timing import hardware, race
from vmt.apps.classifier import DEFAULT_MODEL
from vmt.data.io.walk import walk


def plain_server() -> None:
    import timm
    import torch
    import uvicorn
    from fastapi import Body, FastAPI
    from PIL import Image

    from vmt.apps.web.server import listen

    app, model = FastAPI(), timm.create_model(f"hf-hub:{DEFAULT_MODEL}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @app.post("/api/classify")
    def classify(body: bytes = Body()) -> dict[str, Any]:
        with torch.inference_mode():
            best = model(prepare(Image.open(io.BytesIO(body)).convert("RGB"))[None])[0].softmax(0).topk(5)
        return {"labels": best.indices.tolist(), "scores": best.values.tolist()}

    listener = listen("127.0.0.1", 0)
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/"}), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@contextmanager
def started(*arguments: str) -> Iterator[tuple[str, int]]:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"] + "api/classify", server.pid
        finally:
            server.terminate()


async def post_all(url: str, bodies: Iterator[tuple[int, bytes]], clients: int) -> dict[int, httpx.Response]:
    answers = {}

    async def visit() -> None:
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=300) as client:
            for number, body in bodies:
                answers[number] = await client.post(url, content=body, headers={"content-type": "image/jpeg"})
                await asyncio.sleep(0.5 * (answers[number].status_code == 503))

    await asyncio.gather(*(visit() for _ in range(clients)))
    return answers


def main(photos: Path, /, count: int = 160, overload: float = 60) -> None:
    print(hardware())
    paths, classify = list(walk(photos))[:count], vmt.Classifier()
    bodies = [Path(path).read_bytes() for path in paths]
    with (
        started("-m", "vmt", "serve", "--model", DEFAULT_MODEL, "--port", "0", "--json") as (ours, pid),
        started("-c", "from benchmarks.serving import plain_server; plain_server()") as (theirs, _),
    ):
        for clients, some in ((16, count), (1, count // 8)):
            jobs = {
                name: lambda url=url, clients=clients, some=some: asyncio.run(
                    post_all(url, enumerate(bodies[:some]), clients)
                )
                for name, url in (("FastAPI and timm", theirs), ("vmt serve", ours))
            }
            race(
                f"{clients} clients",
                some,
                "pictures",
                jobs | {"vmt.Classifier": lambda some=some: classify(paths[:some])},
                2,
            )
        answers = asyncio.run(post_all(ours, enumerate(bodies), 16))
        same = sum(
            answers[at].json()["labels"][0]["label"] == it.labels[0].label for at, it in enumerate(classify(paths))
        )
        print(f"the same top label for {same} of {len(paths)}")

        end, memory = time.monotonic() + overload, {}

        def endless() -> Iterator[tuple[int, bytes]]:
            for number in range(10**9):
                if (left := end - time.monotonic()) < 0:
                    return
                memory.setdefault(int(left // 10), psutil.Process(pid).memory_info().rss >> 20)
                yield number, bodies[number % len(bodies)]

        statuses = Counter(each.status_code for each in asyncio.run(post_all(ours, endless(), 200)).values())
        print(f"200 clients: {dict(statuses)}; MB every ten seconds: {list(memory.values())}")


if __name__ == "__main__":
    tyro.cli(main)
