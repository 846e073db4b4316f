"""Small sets of labelled pictures, each hard in its own way, derived from the sample data.

python -m benchmarks.finetuning.sets DATA OUT

Each has `train` and `test`, as class folders or as tables. No source picture or recording is on both sides.
"""

import csv
import io
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Sample = tuple[str, Image.Image | Path]
"""A label, or several joined by semicolons, and a picture."""
Maker = Callable[[Path, bool, Random], Iterator[Sample]]


def _classes(folder: Path) -> dict[str, list[Path]]:
    return {each.name: sorted(each.glob("*.*")) for each in sorted(folder.iterdir()) if each.is_dir()}


def _given(name: str, count: Callable[[int], int | None] = lambda rank: None) -> Maker:
    """A set with its own split, cut to `count` training pictures in the class of each rank."""

    def make(data: Path, test: bool, random: Random) -> Iterator[Sample]:
        for rank, (label, paths) in enumerate(_classes(data / name / ("val" if test else "train")).items()):
            yield from ((label, path) for path in paths[: None if test else count(rank)])

    return make


def _flowers(train: int) -> Maker:
    def make(data: Path, test: bool, random: Random) -> Iterator[Sample]:
        for label, paths in _classes(data / "flowers").items():
            Random(0).shuffle(paths)
            yield from ((label, path) for path in (paths[train:] if test else paths[:train]))

    return make


def _photos(data: Path, test: bool, count: int) -> list[Image.Image]:
    paths = sorted((data / "flickr8k/images").iterdir())[test::2]
    return [Image.open(path).convert("RGB") for path in paths[:count]]


def digits(data: Path, test: bool, random: Random) -> Iterator[Sample]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    for index in order[300:1100] if test else order[:300]:
        yield str(labels[index]), Image.fromarray((images[index].reshape(8, 8) * 255 / 16).astype(np.uint8))


def spectrograms(data: Path, test: bool, random: Random) -> Iterator[Sample]:
    """Spoken digits. Time runs to the right and pitch upwards, so no flip keeps the class."""
    from scipy.io import wavfile
    from scipy.signal import spectrogram

    paths = sorted((data / "spoken-digits/audio").glob("*.wav"))
    Random(0).shuffle(paths)
    for path in paths[300:900] if test else paths[:300]:
        power = spectrogram(wavfile.read(path)[1].astype(float), window="hann", nperseg=200, noverlap=160)[2]
        level = 10 * np.log10(power / power.max() + 1e-7)[::-1]
        yield path.name[0], Image.fromarray((255 + level * 255 / 70).clip(0, 255).astype(np.uint8))


def wide(data: Path, test: bool, random: Random) -> Iterator[Sample]:
    """Four photos side by side. Half have a small mark within a twentieth of either end."""
    photos = _photos(data, test, 600)
    for index in range(300):
        strip = Image.new("RGB", (896, 224))
        for place in range(4):
            strip.paste(random.choice(photos), (224 * place, 0))
        if index % 2:
            left, top = random.choice((0, 840)) + random.randint(2, 26), random.randint(2, 194)
            ImageDraw.Draw(strip).ellipse((left, top, left + 28, top + 28), fill=(230, 30, 30))
        yield ("plain", "marked")[index % 2], strip


def several(data: Path, test: bool, random: Random) -> Iterator[Sample]:
    """Four satellite tiles of one to three classes."""
    tiles = _classes(data / "eurosat" / ("val" if test else "train"))
    for _ in range(400 if test else 300):
        labels, mosaic = random.sample(sorted(tiles), random.randint(1, 3)), Image.new("RGB", (128, 128))
        for place, corner in enumerate(random.sample([(0, 0), (0, 64), (64, 0), (64, 64)], 4)):
            mosaic.paste(Image.open(random.choice(tiles[labels[place % len(labels)]])), corner)
        yield ";".join(sorted(labels)), mosaic


def _changed(changes: dict[str, Callable[[Image.Image], Image.Image]]) -> Maker:
    """Photos whose class is what was done to them."""

    def make(data: Path, test: bool, random: Random) -> Iterator[Sample]:
        for index, photo in enumerate(_photos(data, test, 500 if test else 300)):
            label = list(changes)[index % len(changes)]
            yield label, changes[label](photo)

    return make


def _tinted(channel: int) -> Callable[[Image.Image], Image.Image]:
    gains = np.where(np.arange(3) == channel, 1.0, 0.75)
    return lambda photo: Image.fromarray((np.asarray(photo) * gains).astype(np.uint8))


def _noisy(photo: Image.Image) -> Image.Image:
    pixels = np.asarray(photo)
    noise = np.random.default_rng(int(pixels.sum())).normal(0, 8, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _compressed(photo: Image.Image) -> Image.Image:
    photo.save(file := io.BytesIO(), "JPEG", quality=12)
    return Image.open(file)


def _turned(degrees: int) -> Callable[[Image.Image], Image.Image]:
    return lambda photo: photo.rotate(degrees)


SETS: dict[str, Maker] = {
    "tiles": _given("tiles"),
    "eurosat": _given("eurosat"),
    "flowers": _flowers(50),
    "spectrograms": spectrograms,
    "detail": _changed(
        {
            "clean": lambda photo: photo,
            "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(0.9)),
            "noisy": _noisy,
            "compressed": _compressed,
        }
    ),
    "digits": digits,
    "few": _flowers(10),
    "uneven": _given("eurosat", lambda rank: round(50 * 0.77 ** (rank * 3 % 10))),
    "wide": wide,
    "several": several,
    "orientation": _changed({str(degrees): _turned(degrees) for degrees in (0, 90, 180, 270)}),
    "colour": _changed({name: _tinted(channel) for channel, name in enumerate(("red", "green", "blue"))}),
}


def write(name: str, data: Path, out: Path) -> Path:
    """The set's folder, which is made if it is not there."""
    folder = out / name
    for split in () if folder.exists() else ("train", "test"):
        samples = list(SETS[name](data, split == "test", Random(split)))
        multi_label, rows = any(";" in label for label, _ in samples), []
        for index, (label, picture) in enumerate(samples):
            suffix = picture.suffix if isinstance(picture, Path) else ".png"
            path = folder / split / ("images" if multi_label else label) / f"{index}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(picture, path) if isinstance(picture, Path) else picture.save(path)
            rows.append((path.relative_to(folder / split), label))
        if multi_label:
            with (folder / split / "labels.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("path", "labels"), *rows])
    return folder


if __name__ == "__main__":
    for each in SETS:
        print(write(each, Path(sys.argv[1]), Path(sys.argv[2])))
