"""Searching and indexing by command, start-up included, and the requests of the page.

python -m benchmarks.commands PHOTO
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from benchmarks.features import process
from benchmarks.features.process import CLIP
from benchmarks.timing import hardware, race

OPEN_CLIP_SEARCH = f"""
import open_clip, torch
model = open_clip.create_model("hf-hub:{CLIP}").eval()
with torch.no_grad():
    query = model.encode_text(open_clip.tokenize(["a dog in the snow"]), normalize=True)
print((torch.ones(1000, 512) @ query[0]).topk(10).indices)
"""


def python(*arguments: object) -> Callable[[], object]:
    return partial(process.python, *arguments, cached=True)


def page(index: Path, photo: bytes) -> None:
    """The thumbnail is cached after the first time, and so are the labels' embeddings."""
    command = [sys.executable, "-m", "vmt", "serve", "--index", index, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        url = json.loads(server.stdout.readline())["url"] + "api/"
        requests = {
            "by text": ("search?q=a+dog+in+the+snow", None),
            "by picture": ("search", photo),
            "a thumbnail": ("photos/1/thumbnail", None),
            "zero-shot, with its map": ("zero-shot?label=cat&label=dog", photo),
        }
        jobs = {name: lambda to=to, body=body: urlopen(url + to, body).read() for name, (to, body) in requests.items()}
        race("requests to the page's server", 1, "requests", jobs, rounds=9)
        server.terminate()


def main(photo: str) -> None:
    print(hardware())
    with tempfile.TemporaryDirectory() as place:
        photos, at = Path(place, "photos"), ("--index", Path(place, "index"))
        for folder in range(100):
            (photos / str(folder)).mkdir(parents=True)
            Path(photos, str(folder), "0.jpg").write_bytes(
                Path(photo).read_bytes()[:-2] + bytes([0] * folder) + b"\xff\xd9"
            )
        update = python("-m", "vmt", "index", photos, *at, "--model", CLIP)
        update()
        jobs = {
            "an open_clip script": python("-c", OPEN_CLIP_SEARCH),
            "vmt search": python("-m", "vmt", "search", "a dog in the snow", *at),
        }
        race("from a cold process", 0, "", jobs)
        page(at[1], Path(photo).read_bytes())
        for folder in photos.iterdir():
            for number in range(1, 1000):
                os.link(folder / "0.jpg", folder / f"{number}.jpg")
        race("100,000 unchanged files", 0, "", {"vmt index": update})


if __name__ == "__main__":
    main(sys.argv[1])
