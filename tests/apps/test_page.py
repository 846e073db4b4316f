"""The pages, in Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect

import vmt
from tests.browser import chromium, serving, visiting
from tests.helpers import write_classes, write_picture, write_video

TRAP = "<img src=x onerror=alert(1)>"
LATIN = os.fsdecode("été à la plage, un nom de dossier qui est vraiment très long".encode("latin-1"))
COUNT = 1454
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def index(clip_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    album = write_classes(folder / "album/2020", red=15, green=15, blue=15).parent
    write_picture(album / LATIN / f"{TRAP}.png", 1)
    write_video(album / "film/a.avi", [(200, 40, 40)] * 20 + [(40, 40, 200)] * 20)
    write_video(album / "film/b.webm", [(40, 200, 40)] * 20 + [(90, 90, 90)] * 20)
    for number in range(COUNT - 48):
        write_picture(album / f"many/{number}.jpg", number + 2)
    (made := vmt.Index(folder / "index", clip_folder, "exact")).update(album)
    return made


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def url(index):
    with serving("--index", index.folder) as server:
        yield server.url


@pytest.fixture
def page(browser, url):
    with visiting(browser, url) as opened:
        expect(opened.locator("#search-status")).to_contain_text("1,454 in all")
        yield opened


def card(page, rank):
    return page.locator(f'#grid li[data-rank="{rank}"]')


def search(page, text):
    page.fill("#query", text)
    page.press("#query", "Enter")


def shows(page, hits):
    for rank, hit in enumerate(hits):
        expect(card(page, rank)).to_have_attribute("title", hit.path.encode(errors="backslashreplace").decode())


def drop(page, content):
    make = "b => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(b)], 'x')); return t }"
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, list(content))})


def blue(index):
    return index.folder.parent / "album/2020/blue/7.png"


def test_searching_and_viewing_by_keyboard(page, index):
    page.keyboard.type("red <b>\n")
    shows(page, hits := index.search("red <b>", 4))
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-path")).to_have_text(hits[1].path)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer > img")).to_have_attribute("src", re.compile(f"photos/{hits[2].id}/view"))
    page.keyboard.press("Escape")
    expect(card(page, 2).locator(".photo")).to_be_focused()
    page.keyboard.press("m")
    shows(page, hits[2:3])
    expect(card(page, 0).locator(".photo")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(card(page, 1).locator(".photo")).to_be_focused()
    search(page, "green")  # the photo no longer counts
    shows(page, index.search("green", 4))
    expect(page.locator("#example")).to_be_hidden()


def test_without_excludes(page, index):
    thing = next(it for it in map(str, range(99)) if 0 < len(index.search("red", 2000, exclude=it)) < 1400)
    page.fill("#exclude", thing)
    search(page, "red")
    hits = index.search("red", 2000, exclude=thing)
    shows(page, hits[:4])
    for _ in range(2):
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(card(page, len(hits) - 1)).to_have_attribute("title", hits[-1].path)
    expect(page.locator("#search-status")).to_have_text(f"{len(hits):,} hits, best first")


def test_saving_an_original_and_copying_its_path(page, index):
    drop(page, blue(index).read_bytes())
    expect(card(page, 0)).to_have_attribute("title", str(blue(index)))
    card(page, 0).locator(".photo").click()
    with page.expect_download() as download:
        page.click("#viewer-save")
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == (
        "7.png",
        blue(index).read_bytes(),
    )
    page.click("#viewer-copy")
    expect(page.locator("#viewer-note")).to_contain_text("copied")
    assert page.evaluate("navigator.clipboard.readText()") == str(blue(index))


def test_an_uploaded_photo_outlasts_a_reload_and_back(page, index):
    drop(page, blue(index).read_bytes())
    shows(page, alike := index.search(image=blue(index), top=3))
    page.reload()
    shows(page, alike)
    search(page, "green")
    shows(page, index.search("green", 3))
    page.reload()
    page.go_back()
    shows(page, alike)
    expect(page.locator("#example img")).to_be_visible()


def test_back_returns_to_the_place(page, index):
    search(page, "red")
    shows(page, (hits := index.search("red", 2000))[:1])
    page.mouse.wheel(0, 30_000)
    page.wait_for_function("() => scrollY === 30000")
    far = card(page, rank := int(page.locator("#grid li").nth(25).get_attribute("data-rank")))
    expect(far).to_have_attribute("title", hits[rank].path)
    far.locator(".photo").scroll_into_view_if_needed()
    place = page.evaluate("scrollY")

    def is_back():
        expect(page.locator("#viewer")).to_be_hidden()
        expect(far).to_have_attribute("title", hits[rank].path)
        page.wait_for_function(f"() => Math.abs(scrollY - {place}) < 2")

    far.locator(".photo").click()
    page.click("#viewer-classify")
    expect(page.locator("#classify")).to_be_visible()
    page.go_back()
    expect(page.locator("#viewer-path")).to_have_text(hits[rank].path)
    page.go_back()
    is_back()
    page.keyboard.press("m")
    shows(page, hits[rank : rank + 1])
    page.go_back()
    is_back()
    page.reload()
    is_back()


def test_every_photo_can_be_reached(page):
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(card(page, COUNT - 1)).to_have_attribute("title", re.compile("."))
    assert page.locator("#grid li").count() < 100
    assert card(page, COUNT - 1).locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    page.goto(page.url + "?view=59")
    page.click("#next")
    expect(page.locator("#viewer-place")).to_have_text("61 of 1,454")
    page.click("#viewer-close")
    expect(card(page, 60).locator(".photo")).to_be_focused()


def test_choosing_a_folder_at_a_phones_width(page):
    def fits():
        return page.evaluate(
            "[...document.querySelectorAll('body *')].every(it => it.getBoundingClientRect().right <= 320.5)"
        )

    page.set_viewport_size({"width": 320, "height": 640})
    page.click("#pick-folder")
    page.click("#folders ul button:has-text('2020')")
    expect(page.locator("#folders ul .name")).to_have_text(["blue", "green", "red"])
    page.click("#folders-choose")
    expect(page.locator("#search-status")).to_contain_text("45 in all")
    page.click("#pick-folder")
    page.click("#folders ol button:has-text('album')")
    page.click("#folders ul button:has-text('plage')")
    expect(page.locator("#folders .status")).to_contain_text("no folders")
    assert fits()
    page.click("#folders-choose")
    expect(page.locator("#grid .name")).to_have_text([f"{TRAP}.png"])
    expect(page.locator("#folder span")).to_contain_text("plage")
    assert fits()
    card(page, 0).locator(".photo").click()
    expect(page.locator("#viewer-path")).to_contain_text(TRAP)
    assert fits()
    assert page.locator("#viewer-path").evaluate("it => it.getClientRects().length") > 1


def test_after_an_error_the_results_stay_and_the_next_search_works(page, index):
    error = page.locator("#search-status.error")
    drop(page, b"no picture")
    expect(error).to_contain_text("cannot be read")
    search(page, "red")
    shows(page, hits := index.search("red", 3))
    for text, message in (("雪" * 30, "too long"), ("a" * 2001, "at most 2,000 characters")):
        search(page, text)
        expect(error).to_contain_text(message)
        shows(page, hits)
    page.route("**/api/**", lambda route: route.abort())
    search(page, "green")
    expect(error).to_contain_text("does not answer")
    shows(page, hits)
    page.unroute("**/api/**")
    search(page, "green")
    shows(page, index.search("green", 3))


def test_the_zero_shot_tab(page, awkward, clip_folder):
    def classify(labels, **changes):
        page.unroute("**/zero-shot*")
        page.route("**/zero-shot*", lambda route: route.fulfill(json=route.fetch().json() | changes))
        page.fill("#labels", labels)
        page.click("#classify-form .primary")

    page.set_viewport_size({"width": 320, "height": 640})
    page.click("#classify-tab")
    page.set_input_files("#file", awkward.folder / "phone.HEIC")
    expect(page.locator("#classify-status")).to_contain_text("type some labels")
    labels = ["red", "a photo of a blue thing", "<b>"]
    (result,) = vmt.ZeroShotClassifier(labels, clip_folder, mode="exact")(awkward.folder / "phone.HEIC")
    classify("red; a photo of a blue thing, <b>", fit=0.9)
    expect(page.locator("#scores .name")).to_have_text([each.label for each in result.labels])
    expect(page.locator("#attention img")).to_be_visible()
    assert page.locator("#scores .name").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
    classify(",".join(map(str, range(201))))
    expect(page.locator("#classify-status")).to_have_text("Give at most 200 labels, not 201")
    expect(page.locator("#scores li")).to_have_count(3)
    assert result.fit < 0.5  # the tiny model has learned nothing
    classify("red")
    expect(page.locator("#classify-status")).to_contain_text("Nothing fits")
    expect(page.locator("#scores li")).to_have_count(0)


@pytest.mark.parametrize(("name", "source", "least"), [("a.avi", "clip", 0), ("b.webm", "original", 2)])
def test_a_video_plays_from_its_scene(name, source, least, page, index, url):
    hit = next(it for it in index.search("a", 9, within="film") if it.path.endswith(name) and it.time)
    page.goto(f"{url}?like={hit.id}&time={hit.time}")
    expect(card(page, 0).locator(".time")).to_have_text("▶ 0:02")
    card(page, 0).locator(".photo").click()
    page.wait_for_function("() => document.querySelector('video').played.length")
    video = page.locator("video")
    assert source in video.evaluate("it => it.currentSrc")
    assert video.evaluate("it => it.played.start(0)") == pytest.approx(least, abs=0.3)


def test_dark_mode(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_a_models_page_behind_a_token(browser, colour_run, colours):
    with (
        serving("--model", colour_run / "best", "--token", "a-long-secret") as server,
        visiting(browser, server.url) as page,
    ):
        expect(page.locator("#login")).to_be_visible()
        page.keyboard.press("Escape")
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#login .error")).to_be_visible()
        page.fill("#token", "a-long-secret")
        page.press("#token", "Enter")
        expect(page.locator("#command")).to_contain_text("api/classify")
        page.set_input_files("#file", colours / "green/3.png")
        expect(page.locator("#scores .name").first).to_have_text("green")
