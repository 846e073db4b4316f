"""The search page in Chromium, over a large album of copies of some photos, each with a vector of its own.

python -m benchmarks.browsing PHOTOS [--count 100000] [--screenshots FOLDER]
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from playwright.sync_api import Page

import vmt
from benchmarks.timing import hardware
from tests.browser import chromium, serving, visiting
from vmt.apps.search.codes import refresh_codes
from vmt.apps.search.store import File

_FILLED = """() => {
  const inView = it => (box => box.bottom > 0 && box.top < innerHeight)(it.getBoundingClientRect());
  const cards = [...document.querySelectorAll('#grid li')].filter(inView);
  return cards.length && cards.every(it => it.querySelector('img')?.naturalWidth && it.querySelector('img').complete);
}"""
_SCROLL = """async () => {
  const times = [];
  while (times.length < 300) { scrollBy(0, 40); times.push(await new Promise(requestAnimationFrame)); }
  return times;
}"""


def album(photos: Path, folder: Path, count: int) -> None:
    (index := vmt.Index(folder / "index")).update(photos)
    real = index.store.run("SELECT path, vectors.vector FROM photos JOIN vectors ON vectors.id = photos.vector")
    real, draws = real.fetchall(), np.random.default_rng(0)
    index.store.run("BEGIN")
    for number in range(count - len(real)):
        (source, vector), path = real[number % len(real)], folder / f"{number % 20}/{number % 300}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.fsdecode(source))
        vector = np.frombuffer(vector, "<f2") + 0.02 * draws.standard_normal(len(vector) // 2)
        file = File(os.fsencode(path), (found := path.stat()).st_size, found.st_mtime_ns, False)
        index.store.put(file, index.store.add_vector(draws.bytes(16), vector / np.linalg.norm(vector)))
    index.store.run("COMMIT")
    refresh_codes(index.store)


def search(page: Page, text: str) -> None:
    page.fill("#query", text)
    with page.expect_response(lambda it: "/api/search?" in it.url):
        page.press("#query", "Enter")


def main(photos: Path, /, count: int = 100_000, screenshots: Path | None = None) -> None:
    def timed(name: str, step: Callable[[], object]) -> None:
        start = time.perf_counter()
        step()
        answered = time.perf_counter() - start
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        page.wait_for_function(_FILLED)
        print(f"{name}: {answered:.2f} s, with every thumbnail {time.perf_counter() - start:.2f} s", flush=True)
        if screenshots:
            page.screenshot(path=screenshots / f"{name}.png")

    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        album(photos, Path(folder), count)
        with (
            serving("--index", f"{folder}/index") as server,
            chromium() as browser,
            visiting(browser, server.url) as page,
        ):
            timed("opening", page.reload)
            for part in (0.5, 1):
                timed(f"jumping to {part:.0%}", lambda part=part: jump(page, part))
            for text in ("a dog", "a kitchen", "a train at a station"):
                timed(f"searching {text}", lambda text=text: search(page, text))
            gaps = np.diff(page.evaluate(_SCROLL))
            print(f"ms between frames: median {np.median(gaps):.0f}, 95th percentile {np.quantile(gaps, 0.95):.0f}")
            timed("jumping in the hits", lambda: jump(page, 1))


def jump(page: Page, part: float) -> None:
    with page.expect_response(lambda it: "offset=" in it.url):
        page.evaluate(f"scrollTo(0, document.body.scrollHeight * {part})")


if __name__ == "__main__":
    tyro.cli(main)
