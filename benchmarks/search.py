"""Time a search over many synthetic vectors, and measure its recall against exact search.

python -m benchmarks.search [COUNT] [WIDTH]
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import vmt
from vmt.apps.search.codes import refresh_codes
from vmt.apps.search.store import FILE, File, Store


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def clustered(draws: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Like CLIP's: a shared direction, uneven channels, and clusters of very uneven size.

    Strangers have a cosine of about 0.5, and members of a cluster about 0.8.
    """
    spread = np.arange(1, width + 1, dtype=np.float32) ** -0.35

    def directions(rows: int) -> np.ndarray:
        return unit(draws.standard_normal((rows, width), np.float32) * spread)

    shared, centres = directions(1), directions(max(count // 500, 8))
    sizes = draws.lognormal(size=len(centres))
    vectors = np.empty((count, width), np.float16)
    for block in np.array_split(vectors, count // 20_000 + 1):
        homes = draws.choice(len(centres), len(block), p=sizes / sizes.sum())
        block[:] = unit(0.7 * shared + 0.55 * centres[homes] + 0.45 * directions(len(block)))
    return vectors


def fill(folder: Path, vectors: np.ndarray, first: int = 0) -> vmt.Index:
    """An index of imaginary photos, numbered from `first`."""
    if not (folder / FILE).exists():
        Store.create(folder, {"width": vectors.shape[1], "roots": ["/photos"]})
    index = vmt.Index(folder)
    index.store.run("BEGIN")
    for number, vector in enumerate(vectors, first):
        file = File(f"/photos/{number % 2}/{number % 20}/{number}.jpg".encode(), 0, 0, False)
        index.store.put(file, index.store.add_vector(np.random.bytes(16), vector))
    index.store.run("COMMIT")
    return index


def peak_gigabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def build(folder: Path) -> None:
    start = time.perf_counter()
    refresh_codes(vmt.Index(folder).store)
    print(f"compressing: {time.perf_counter() - start:.0f} s, peak {peak_gigabytes():.2f} GB")


def search(folder: Path, kind: str, queries: np.ndarray, truth: np.ndarray) -> None:
    index, times, found = vmt.Index(folder), [], []
    index.nearest(queries[0])
    for query, right in zip(queries, truth, strict=True):
        start = time.perf_counter()
        hits = index.nearest(query)
        times.append(1000 * (time.perf_counter() - start))
        found.append(len({hit.id - 1 for hit in hits} & set(right)) / 10)
    print(
        f"{kind} queries: median {np.median(times):.1f} ms, 95th percentile {np.quantile(times, 0.95):.1f} ms, "
        f"recall@10 {np.mean(found):.3f}, peak {peak_gigabytes():.2f} GB"
    )


def main(count: int = 1_000_000, width: int = 768) -> None:
    draws = np.random.default_rng(0)
    vectors = clustered(draws, count + 200, width)
    pictures, vectors = vectors[:200].astype(np.float32), vectors[200:]
    # A text has a cosine of only about 0.3 with its own picture.
    texts = unit(0.3 * pictures + unit(draws.standard_normal(pictures.shape, np.float32)))
    with tempfile.TemporaryDirectory() as place:
        start = time.perf_counter()
        fill(Path(place), vectors)
        print(f"storing {count:,} vectors of width {width}: {time.perf_counter() - start:.0f} s")
        jobs: list = [(build, ())]
        for kind, queries in (("picture", pictures), ("text", texts)):
            cosines = np.concatenate([queries @ block.astype(np.float32).T for block in np.array_split(vectors, 50)], 1)
            jobs.append((search, (kind, queries, np.stack([row.argpartition(-10)[-10:] for row in cosines]))))
        for function, arguments in jobs:  # each in a new process, for its memory to be its own
            process = multiprocessing.get_context("spawn").Process(target=function, args=(Path(place), *arguments))
            process.start()
            process.join()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
