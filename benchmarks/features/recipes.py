"""Tuning by `vmt train`, beside a bare loop with the peer's model: whole commands, on the same samples.

python -m benchmarks.features.recipes DATA EPOCHS [RECIPE …]
"""

import csv
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.features import process as names
from benchmarks.features.process import python

Samples = list[tuple[Any, ...]]


class Recipe(NamedTuple):
    samples: Samples
    """A fifth of those used validate."""
    write: Callable[[Samples, Path], Path]
    batch_size: int
    flags: str


def table(*header: str) -> Callable[[Samples, Path], Path]:
    def write(samples: Samples, stem: Path) -> Path:
        with stem.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *samples])
        return stem.with_suffix(".csv")

    return write


def texts(*suffixes: str) -> Callable[[Samples, Path], Path]:
    def write(samples: Samples, stem: Path) -> Path:
        for suffix, column in zip(suffixes, zip(*samples, strict=True), strict=True):
            stem.with_suffix(suffix).write_text("\n".join(column), "utf-8")
        return stem.with_suffix(suffixes[0])

    return write


def boxes(samples: Samples, stem: Path) -> Path:
    (stem / "labels").mkdir(parents=True)
    (stem / "images").mkdir()
    (stem / "classes.txt").write_text("\n".join(map(str, range(91))))
    for number, (path, classes, places) in enumerate(samples):
        (stem / f"images/{number}.jpg").symlink_to(path)
        lines = (" ".join(map(str, (label, *box))) for label, box in zip(classes, places, strict=True))
        (stem / f"labels/{number}.txt").write_text("\n".join(lines))
    return stem


def coco_samples(folder: Path) -> Samples:
    content, samples = json.loads((folder / "instances.json").read_bytes()), []
    for image in content["images"]:
        notes = [each for each in content["annotations"] if each["image_id"] == image["id"]]
        across, down = image["width"], image["height"]
        places = [
            ((x + w / 2) / across, (y + h / 2) / down, w / across, h / down)
            for x, y, w, h in (each["bbox"] for each in notes)
        ]
        path = folder / "images" / Path(image["file_name"]).name
        samples.append((str(path), [each["category_id"] for each in notes], places))
    return samples


def recipes(data: Path) -> dict[str, Recipe]:
    def lines(name: str) -> list[str]:
        return (data / name).read_text("utf-8").splitlines()

    kinds = [sorted(folder.glob("*.jpg")) for folder in sorted(data.glob("flowers/*/"))]
    flowers = [(str(path), label) for group in zip(*kinds, strict=True) for label, path in enumerate(group)][:400]
    captions = [(f"{data}/flickr8k/{path}", text) for path, text in csv.reader(lines("flickr8k/train.csv")[1:2001:5])]
    reviews = [(line[:-2], int(line[-1])) for line in lines("sst2/train.tsv")[1:1601]]
    plays = (data / "shakespeare.txt").read_text("utf-8")
    windows = [(plays[at : at + 830],) for at in range(0, 100 * 830, 830)]  # of about 256 tokens
    pairs = list(zip(lines("multi30k/train.en"), lines("multi30k/train.de"), strict=True))[:800]
    return {
        "vit_imagenet": Recipe(flowers, table("path", "label"), 16, f"--init {names.VIT_S}"),
        "swin_imagenet": Recipe(flowers, table("path", "label"), 16, f"--init {names.SWIN}"),
        "clip_contrastive": Recipe(captions, table("image", "caption"), 32, f"--init {names.CLIP}"),
        "detr_coco": Recipe(
            (2 * coco_samples(data / "coco-val"))[:100], boxes, 8, f"--init {names.DETR} --image-size 384"
        ),
        "text_classification": Recipe(reviews, table("text", "label"), 32, f"--init {names.BERT}"),
        "language_model": Recipe(windows, texts(".txt"), 8, f"--init {names.GPT}"),
        "translation": Recipe(pairs, texts(".en", ".de"), 32, f"--init {names.T5} --batch-size 900"),
    }


def compare(name: str, recipe: Recipe, count: int, epochs: str, place: Path) -> None:
    splits = {"train": recipe.samples[: count * 4 // 5], "val": recipe.samples[count * 4 // 5 : count]}
    for split, samples in splits.items():
        (place / f"{split}.json").write_text(json.dumps(samples))
    train, val = (recipe.write(samples, place / split) for split, samples in splits.items())
    flags = "--data", train, "--val", val, "--out", place / "run", "--epochs", epochs, "--batch-size", recipe.batch_size
    ours = python("-m", "vmt", "train", name, *flags, *recipe.flags.split())
    files = place / "train.json", place / "val.json"
    peer = python(
        "-m", "benchmarks.features.their_training", name, *files, recipe.batch_size, epochs, place / "peer.pt"
    )
    print(
        f"{name:<20}{count:>6}  {ours.seconds:6.1f} s, {ours.gigabytes:.1f} GB; "
        f"peer {peer.seconds:6.1f} s, {peer.gigabytes:.1f} GB: {peer.seconds / ours.seconds:.2f}x",
        flush=True,
    )


if __name__ == "__main__":
    known = recipes(Path(sys.argv[1]).absolute())
    for wanted in sys.argv[3:] or known:
        for size in (len(known[wanted].samples) // 10, len(known[wanted].samples)):
            with tempfile.TemporaryDirectory() as scratch:
                compare(wanted, known[wanted], size, sys.argv[2], Path(scratch))
