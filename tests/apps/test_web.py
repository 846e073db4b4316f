import io
import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import vmt
from tests.awkward import looks_like
from tests.browser import serving
from tests.helpers import COLOURS, write_classes, write_picture
from vmt.apps.web.guards import Access
from vmt.apps.web.index_api import index_routes
from vmt.apps.web.server import Site, make_app


@pytest.fixture(scope="module")
def index(awkward, clip_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    made = vmt.Index(folder / "index", clip_folder, "exact")
    made.update(awkward.folder, write_classes(folder / "colours", red=15, green=15, blue=15))
    return made


@pytest.fixture(scope="module")
def url(index):
    with serving("--index", index.folder) as server:
        yield server.url


@pytest.fixture
def client(url):
    with httpx.Client(base_url=f"{url}api", trust_env=False, timeout=60) as opened:
        yield opened


def test_it_listens_on_loopback_and_refuses_strangers(url, client):
    assert url.startswith("http://127.0.0.1:")
    for host, status in (
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("photos.example", 400),
        ("127.0.0.1.example", 400),
        ("[", 400),
    ):
        assert client.get("/info", headers={"host": host}).status_code == status
    assert client.get("/photos/1/thumbnail", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert "default-src 'self'" in client.get(url).headers["content-security-policy"]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/photos/999/view", 404),
        ("/photos/..%2F..%2Findex.sqlite/view", 404),
        ("/photos/a.jpg/view", 422),
        (f"/photos/{10**30}/view", 422),
        ("/search", 400),
        ("/search?q=a&top=0", 422),
        ("/search?q=a&exlude=b", 422),
        ("/search?q=a&q=b", 422),
        ("/search?q=a&within=%00", 400),
    ],
)
def test_wrong_requests_get_a_reason(path, status, client):
    answer = client.get(path)
    assert answer.status_code == status
    assert answer.json()["error"]


def test_terms_may_be_repeated_or_joined(client):
    joined, repeated, last = (
        client.get(f"/search?q=a&{it}").json() for it in ("minus=b,c", "minus=b&minus=c", "minus=c")
    )
    assert joined == repeated != last


def test_uploads_are_limited_and_checked(client):
    assert "not a picture" in client.post("/search", content=b"text").json()["error"]
    assert client.post("/search", content=(bytes(1 << 20) for _ in range(101))).status_code == 413


def test_awkward_pictures_are_served_upright(client, awkward):
    ids = {hit["path"]: hit["id"] for hit in client.get("/photos?top=999").json()["hits"]}
    for name, shown in awkward.shown.items():
        for size in ("thumbnail", "view"):
            answer = client.get(f"/photos/{ids[str(awkward.folder / name)]}/{size}")
            assert looks_like(Image.open(io.BytesIO(answer.content)), shown), name


def test_sixteen_clients_each_get_their_own_answers(index, client):
    pictures = index.search("red", 16, within=index.folder.parent / "colours")
    expected = [[hit.id for hit in index.search(f"thing {number}", 5)] for number in range(16)]

    def visit(number):
        body = (index.folder / pictures[number].path).read_bytes()
        for _ in range(3):
            assert [hit["id"] for hit in client.get(f"/search?q=thing {number}&top=5").json()["hits"]] == expected[
                number
            ]
            assert client.post("/search", content=body).json()["hits"][0]["id"] == pictures[number].id
            labels = client.post(f"/zero-shot?label=a{number}&label=b", content=body).json()["labels"]
            assert {each["label"] for each in labels} == {f"a{number}", "b"}
            thumbnail = client.get(f"/photos/{pictures[number].id}/thumbnail").content
            assert looks_like(Image.open(io.BytesIO(thumbnail)), Image.open(io.BytesIO(body)))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(visit, range(16)))


def test_originals_need_the_owners_flag_behind_a_name(index, cli, monkeypatch):
    apps, (hit,) = [], index.search("red", 1, within=index.folder.parent / "colours")
    monkeypatch.setattr("vmt.apps.web.server.run_server", lambda app, *_: apps.append(app))
    for flags, status in (([], 200), (["--allow-host", "nas"], 403), (["--allow-host", "nas", "--originals"], 200)):
        cli("serve", "--index", index.folder, "--port", 0, *flags)
        assert TestClient(apps[-1], "http://localhost").get(f"/api/photos/{hit.id}/original").status_code == status


def test_swapped_names_leave_no_wrong_thumbnail(clip_folder, tmp_path):
    red, blue = (write_picture(tmp_path / f"album/{name}.png", 0, COLOURS[name]) for name in ("red", "blue"))
    os.utime(red, (1, 1))
    (index := vmt.Index(tmp_path / "index", clip_folder)).update(red.parent)
    client = TestClient(
        make_app(Site("index.html", lambda _: index_routes(index, True)), Access(), 8), "http://localhost"
    )

    def thumbnails():
        return {
            hit["path"]: client.get(f"/api/photos/{hit['id']}/thumbnail")
            for hit in client.get("/api/photos").json()["hits"]
        }

    spare = red.rename(tmp_path / "spare")
    blue.rename(red)
    spare.rename(blue)
    thumbnails()
    assert client.get("/api/photos/1/original").status_code == 404
    index.update()
    for path, answer in thumbnails().items():
        assert looks_like(Image.open(io.BytesIO(answer.content)), Image.open(path))
