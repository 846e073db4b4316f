"""The built-in samples, for a recipe that is given no data."""

import random
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vmt.base.files import cache_folder
from vmt.base.outputs import partial_name
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled


def _written_once(name: str, write: Callable[[Path], None]) -> Path:
    folder = cache_folder("samples") / name
    if not folder.is_dir():
        write(partial := partial_name(folder))
        try:
            partial.rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(partial)
    return folder


def holding(path: str) -> Path | None:
    """The folder of the built-in sample that a picture is of."""
    return next((folder for folder in Path(path).parents if folder.parent == cache_folder("samples")), None)


def digits() -> Path:
    """scikit-learn's 1,797 handwritten digits, as class folders of 8 x 8 pictures."""

    def write(folder: Path) -> None:
        from sklearn.datasets import load_digits

        sample = load_digits()
        for index, (ink, digit) in enumerate(zip(sample.images, sample.target, strict=True)):
            (folder / str(digit)).mkdir(parents=True, exist_ok=True)
            paper = (255 - ink * 255 / 16).astype(np.uint8)
            Image.fromarray(paper).save(folder / str(digit) / f"{index:04d}.png")

    return _written_once("digits", write)


def shapes() -> Path:
    """800 synthetic pictures of up to two discs and squares, with YOLO's labels."""

    def write(folder: Path) -> None:
        draws, side = random.Random(0), 64
        folder.mkdir(parents=True)
        (folder / "classes.txt").write_text("red disc\nblue square\n")
        for index in range(800):
            picture, lines = Image.new("RGB", (side, side), (draws.randint(170, 255),) * 3), []
            for kind in draws.sample((0, 1), draws.choice((0, 1, 1, 2, 2))):
                size = draws.randint(16, 30)
                left, top, pen = draws.randint(0, side - size), draws.randint(0, side - size), ImageDraw.Draw(picture)
                paint, colour = ((pen.ellipse, "firebrick"), (pen.rectangle, "navy"))[kind]
                paint((left, top, left + size - 1, top + size - 1), colour)
                lines.append(f"{kind} {(left + size / 2) / side} {(top + size / 2) / side} {size / side} {size / side}")
            picture.save(folder / f"{index:03d}.png")
            (folder / f"{index:03d}.txt").write_text("\n".join(lines))

    return _written_once("shapes", write)


def captioned_digits() -> Captioned:
    sample = read_split(digits(), Labelled)
    words = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
    forms = ("a handwritten {word}", "the digit {digit}", "a photo of a {word}.", "{word}", "number {digit} in ink")
    labelled = zip(sample.inputs, sample.labels[:, 0].tolist(), strict=True)
    return Captioned.from_pairs(
        (path, form.format(word=words[digit], digit=digit)) for path, digit in labelled for form in forms
    )
