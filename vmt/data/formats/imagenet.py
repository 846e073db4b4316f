"""ImageNet and Tiny ImageNet as they are distributed, with a flat validation folder whose labels lie elsewhere."""

import re
from pathlib import Path

from vmt.base.errors import require
from vmt.data.io.text import read_lines, read_text
from vmt.data.io.walk import walk
from vmt.data.labelled import Labelled

KAGGLE_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")
_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_SOLUTION = "LOC_val_solution.csv"
_TINY = "val_annotations.txt"


def read_flat_validation(folder: Path) -> Labelled | None:
    """From Tiny ImageNet's list in the folder; or from Kaggle's table or the devkit, in it or above it."""
    if (folder / _TINY).is_file() and (folder / "images").is_dir():
        rows = filter(None, map(str.split, read_lines(folder / _TINY)))
        return _labelled(folder / "images", {Path(row[0]).stem: "".join(row[1:2]) for row in rows}, folder / _TINY)
    if not any(folder.glob("ILSVRC2012_val_*")):
        return None
    for place in (folder, *folder.absolute().parents[:4]):
        if (place / _SOLUTION).is_file():
            labels = dict(re.findall(r"(ILSVRC2012_val_\d+)\W+(n\d{8})", read_text(place / _SOLUTION)))
            return _labelled(folder, labels, place / _SOLUTION)
        for data in (place / "ILSVRC2012_devkit_t12" / "data", place / "data", place):
            if (data / _TRUTH).is_file():
                return _labelled(folder, _devkit_labels(data), data / _TRUTH)
    return None


def _devkit_labels(data: Path) -> dict[str, str]:
    from scipy.io import loadmat

    # The devkit numbers classes in an order of its own, which only meta.mat tells.
    require((data / "meta.mat").is_file(), f"{data / _TRUTH} needs the devkit's meta.mat beside it")
    synsets = loadmat(data / "meta.mat", squeeze_me=True)["synsets"]
    ids = {str(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    numbers = " ".join(read_lines(data / _TRUTH)).split()
    return {f"ILSVRC2012_val_{index:08d}": ids.get(number, "") for index, number in enumerate(numbers, 1)}


def _labelled(folder: Path, labels: dict[str, str], origin: Path) -> Labelled:
    pairs = [(path, labels.get(Path(path).stem, "")) for path in walk(folder)]
    for path, label in pairs:
        require(label, f"{origin} has no label for {path}")
    return Labelled.from_pairs(pairs)
