import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import vmt
from tests.awkward import looks_like
from tests.helpers import write_classes

TRAP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def index(awkward, clip_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    made = vmt.Index(folder / "index", clip_folder, "exact")
    made.update(awkward.folder, write_classes(folder / "colours", red=15, green=15, blue=15))
    return made


@pytest.fixture(scope="module")
def url(index):
    command = [
        sys.executable,
        "-m",
        "vmt",
        "serve",
        "--index",
        index.folder,
        "--port",
        "0",
        "--mode",
        "exact",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


@pytest.fixture
def client(url):
    with httpx.Client(base_url=f"{url}api", trust_env=False, timeout=60) as opened:
        yield opened


@pytest.fixture
def page(url):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda asked: asked.url.startswith((url, "blob:", "data:")) or faults.append(asked.url))
        page.goto(url)
        yield page
        assert not faults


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
        ("/search?q=a&within=%00", 400),
    ],
)
def test_wrong_requests_get_a_reason(path, status, client):
    answer = client.get(path)
    assert answer.status_code == status
    assert answer.json()["error"]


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


def names(hits):
    return [hit.path.rpartition("/")[2] for hit in hits]


def test_searching_and_viewing_by_keyboard(page, index):
    shown = page.locator("#grid .name")
    expect(shown).to_have_count(60)
    page.keyboard.type(f"red {TRAP}\n")
    hits = index.search(f"red {TRAP}", 120)
    expect(shown).to_have_text(names(hits[:60]))
    for key in ("ArrowDown", "ArrowRight", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-path")).to_have_text(hits[2].path)
    expect(page.locator("#viewer > img")).to_have_attribute(
        "src", f"{page.url.partition('?')[0]}api/photos/{hits[2].id}/view"
    )
    page.keyboard.press("m")
    expect(page.locator("#example")).to_contain_text(names(hits)[2])
    expect(page.locator("#grid .score").first).to_have_text("1.000")
    page.go_back()
    expect(shown).to_have_text(names(hits[:60]))
    page.click("#more")
    expect(shown).to_have_text(names(hits))
    assert f"{TRAP}.jpg" in names(hits)
    for image in page.locator("#grid img").all():
        image.scroll_into_view_if_needed()
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


def test_dropping_a_photo_and_errors(page, index):
    def drop(content):
        make = "b => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(b)], 'x')); return t }"
        page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, list(content))})

    picture = index.folder.parent / "colours/blue/7.png"
    drop(picture.read_bytes())
    expect(page.locator("#grid li").first).to_have_attribute("title", str(picture))
    drop(b"no picture")
    expect(page.locator("#search-status.error")).to_contain_text("cannot be read")
    page.route("**/api/**", lambda route: route.abort())
    page.click("#example button")
    expect(page.locator("#search-status.error")).to_contain_text("does not answer")


def test_the_zero_shot_tab(page, awkward, clip_folder):
    page.click("#classify-tab")
    page.fill("#labels", f"red, blue, {TRAP}")
    page.set_input_files("#file", awkward.folder / "phone.HEIC")
    (result,) = vmt.ZeroShotClassifier(["red", "blue", TRAP], clip_folder, mode="exact")(awkward.folder / "phone.HEIC")
    expect(page.locator("#scores .name")).to_have_text([each.label for each in result.labels])
    expect(page.locator("#attention img")).to_be_visible()


def test_dark_mode_and_a_phones_width(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#grid li")).to_have_count(60)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
