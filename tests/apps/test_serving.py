"""`vmt serve --model`."""

import asyncio
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
import torch
from fastapi.testclient import TestClient
from starlette.requests import ClientDisconnect

import vmt
from tests.browser import serving
from tests.helpers import scrambled
from vmt.apps.runner import Runner
from vmt.apps.web.batching import Batcher
from vmt.apps.web.guards import Access
from vmt.apps.web.model_api import model_routes
from vmt.apps.web.server import Site, make_app
from vmt.base.card import Generation, TextInput
from vmt.data.text import train_tokenizer

TOKEN = "a-long-secret"


def client_of(model, queue=64, **access):
    site = Site("model.html", lambda metrics: model_routes(Runner(model, "exact"), metrics.batches.observe))
    return TestClient(make_app(site, Access(**access), queue), base_url="http://localhost")


def with_text(model):
    model.tokenizer = train_tokenizer(["a red thing"] * 2, 270)
    model.update_card(text=TextInput(model.config.length, padding="longest"))
    model.update_card(generation=Generation((2,), max_tokens=4) if model.can("generate") else None)
    return scrambled(model)


@pytest.fixture(scope="module")
def photo(colours):
    return (colours / "red/0.png").read_bytes()


def same(answer, result):
    def numbers(value):
        return (
            [it for each in value.values() for it in numbers(each)]
            if isinstance(value, dict)
            else ([it for each in value for it in numbers(each)] if isinstance(value, list | tuple) else [value])
        )

    return numbers(answer.json()) == pytest.approx(numbers(result.as_json()), abs=1e-4)


def test_each_ability_answers_as_its_application_does(photo, clip_folder):
    with client_of(clip_folder) as client:
        assert client.get("/api/info").json()["can"] == ["embed", "zero-shot"]
        assert [client.get(f"/api/{name}").status_code for name in ("embed", "search")] == [405, 404]
        embedder = vmt.Embedder(clip_folder, "exact")
        assert client.post("/api/embed", content=photo).json()["embedding"] == pytest.approx(
            embedder.images(photo)[0].tolist(), abs=1e-5
        )
        assert client.post("/api/embed?text=true", content="red").json()["embedding"] == pytest.approx(
            embedder.texts("red")[0].tolist(), abs=1e-5
        )
        assert "too long" in client.post("/api/embed?text=true", content="雪" * 99).json()["warning"]
        expected = vmt.ZeroShotClassifier(["a", "b"], clip_folder, mode="exact")(photo)[0]
        assert same(client.post("/api/zero-shot?label=a&label=b", content=photo), expected)
        assert client.post("/api/zero-shot", content=photo).json() == {"error": "the parameter `label` is missing"}
        assert "it has embed, zero-shot" in client.post("/api/classify?top=1", content=photo).json()["error"]
    with client_of(detector := scrambled(vmt.create("detr_micro", num_classes=2))) as client:
        assert same(client.post("/api/detect?threshold=0", content=photo), vmt.Detector(detector, "exact")(photo, 0)[0])
        assert client.post("/api/detect", content=b"x").json()["error"].startswith("the picture cannot be read: not a")
    with client_of(writer := with_text(vmt.create("flamingo_micro", vocabulary=270))) as client:
        captioner = vmt.Captioner(writer, "exact")
        assert same(client.post("/api/caption", content=photo), captioner(photo)[0])
        assert same(
            client.post("/api/ask?question=a&choice=b&choice=c", content=photo),
            captioner.ask(photo, "a", choices=["b", "c"])[0],
        )
    with client_of(reader := with_text(vmt.create("bert_tiny", vocabulary=270, num_classes=3))) as client:
        assert same(client.post("/api/classify", content="ça"), vmt.Classifier(reader, "exact")("ça")[0])
        assert "UTF-8" in client.post("/api/classify", content="ça".encode("latin-1")).json()["error"]
    with client_of(writer := with_text(vmt.create("gpt_tiny", vocabulary=270))) as client:
        assert client.post("/api/generate", content="a").json()["text"] == vmt.Generator(writer, "exact")("a")[0]


def test_concurrent_requests_get_their_own_answers_and_are_counted(colour_run, colours):
    paths = sorted(colours.glob("*/*"))[::2]
    expected = vmt.Classifier(colour_run / "best", "exact")(paths, top=2)
    with client_of(colour_run / "best") as client, ThreadPoolExecutor(16) as pool:
        bodies = [b"no picture", *(path.read_bytes() for path in paths)]
        bad, *answers = pool.map(lambda body: client.post("/api/classify?top=2", content=body), bodies)
        assert bad.status_code == 400
        assert all(map(same, answers, expected))
        assert 'vmt_requests_total{route="/api/classify",status="200"} 30.0' in client.get("/metrics").text
        assert client.post("/api/classify", files={"file": b"x"}).status_code == 415
        route = client.get("/openapi.json").json()["paths"]["/api/classify"]["post"]
        assert "application/octet-stream" in route["requestBody"]["content"]


def test_waiting_jobs_share_a_batch_and_those_who_left_are_dropped():
    batches, go_on = [], threading.Event()

    def work(inputs):
        batches.append(inputs)
        go_on.wait()
        return [1 / each for each in inputs]

    async def main():
        batcher, stays = (
            Batcher(torch.device("cpu"), lambda _: None, alone=True),
            SimpleNamespace(receive=asyncio.Event().wait),
        )
        jobs = [asyncio.ensure_future(batcher.run(stays, work, 1))]
        while not batches:
            await asyncio.sleep(0.001)
        jobs += [asyncio.ensure_future(batcher.run(stays, work, each)) for each in (2, 0, 4)]
        with pytest.raises(ClientDisconnect):
            await batcher.run(SimpleNamespace(receive=lambda: asyncio.sleep(0)), work, 8)
        go_on.set()
        return await asyncio.gather(*jobs, return_exceptions=True)

    first, second, failed, last = asyncio.run(main())
    assert (first, second, type(failed), last) == (1, 0.5, ZeroDivisionError, 0.25)
    assert batches == [[1], [2, 0, 4], [2], [0], [4]]


def test_the_token_and_the_other_guards(colour_run, photo):
    with client_of(colour_run / "best", token=TOKEN, any_address=True) as client:
        for path, status in (
            ("/", 200),
            ("/health", 200),
            ("/static/model.js", 200),
            ("/metrics", 401),
            ("/api/info", 401),
        ):
            assert client.get(path).status_code == status
        right = {"authorization": f"Bearer {TOKEN}"}
        for headers, status in (
            ({"authorization": "Bearer wrong"}, 401),
            (right, 200),
            (right | {"host": "other.example"}, 400),
            (right | {"origin": "http://other.example"}, 403),
            (right | {"origin": "http://localhost"}, 200),
        ):
            assert client.post("/api/classify", content=photo, headers=headers).status_code == status
        assert TOKEN not in client.post("/api/login", headers=right).headers["set-cookie"]
        assert client.get("/api/info").status_code == 200


def test_a_model_beyond_loopback_needs_a_token(cli, monkeypatch):
    monkeypatch.setattr("vmt.apps.web.server.is_loopback", lambda _: False)
    assert "give --token" in cli("serve", "--model", "any", "--port", 0).err


def test_a_full_queue_an_aborted_upload_and_sigterm(colour_run, photo):
    with (
        serving("--model", colour_run / "best", "--queue", 2) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):

        def begin():
            line = socket.create_connection(("127.0.0.1", client.base_url.port))
            line.sendall(
                b"POST /api/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(photo) + photo[:9]
            )
            return line

        def await_queue(length):
            while f"vmt_queue_length {length}.0" not in client.get("/metrics").text:
                time.sleep(0.01)

        with begin() as aborted, begin() as slow:
            await_queue(2)
            refused = client.post("/api/classify", content=photo)
            assert (refused.status_code, refused.headers["retry-after"], client.get("/health").status_code) == (
                503,
                "1",
                200,
            )
            aborted.close()
            await_queue(1)
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.3)
            slow.sendall(photo[9:])
            assert b'"label":"red"' in slow.makefile("rb").read()
        assert (server.process.wait(), server.process.stderr.read()) == (0, b"")
