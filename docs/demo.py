"""The second half of `make demo`: classify and search the photos that scikit-image and scikit-learn ship."""

import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

PHOTOS, INDEX = Path("runs/demo/photos"), "runs/demo/photos.index"
SHIPPED = {
    "skimage.data": "astronaut.png camera.png chelsea.png coffee.png coins.png rocket.jpg motorcycle_left.png "
    "hubble_deep_field.jpg moon.png brick.png grass.png clock_motion.png page.png",
    "sklearn.datasets.images": "china.jpg flower.jpg",
}


def vmt(*arguments: object) -> None:
    words = list(map(str, arguments))
    print(f"\n$ vmt {shlex.join(words)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "vmt", *words]).returncode:
        sys.exit(status)


if __name__ == "__main__":
    PHOTOS.mkdir(parents=True, exist_ok=True)
    for package, names in SHIPPED.items():
        for name in names.split():
            shutil.copy2(str(files(package) / name), PHOTOS)
    vmt("zero-shot", PHOTOS / "chelsea.png", PHOTOS / "coffee.png", "--labels", "cat", "dog", "cup of coffee")
    vmt("index", PHOTOS, "--index", INDEX)
    vmt("search", "a rocket on its launch pad", "--index", INDEX, "--top", 3)
    print(f"\nTo search in a browser:\n  .venv/bin/vmt serve --index {INDEX}")
