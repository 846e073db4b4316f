"""ImageNet's class names, and the label tables that come with its flat validation folder."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from vmt.base.errors import VmtError, require
from vmt.data.io.tables import Table
from vmt.data.io.text import read_lines
from vmt.data.io.walk import walk

_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_SOLUTION = "LOC_val_solution.csv"


def _timm_lines(name: str) -> list[str]:
    # Importing timm takes seconds, and these are only its data files.
    spec = find_spec("timm")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "data" / "_info" / name).read_text("utf-8").splitlines()


@cache
def imagenet_ids(classes: int = 1000) -> list[str]:
    """The WordNet ids of ImageNet-1k, -12k or -21k in the order of models' outputs; else none."""
    subset = {1000: "imagenet", 11821: "imagenet12k", 21841: "imagenet22k", 21843: "imagenet21k_goog"}
    return _timm_lines(f"{subset[classes]}_synsets.txt") if classes in subset else []


@cache
def _names() -> dict[str, str]:
    return dict(line.split("\t", 1) for line in _timm_lines("imagenet_synset_to_lemma.txt"))


def class_name(class_id: str) -> str:
    """The name of a WordNet id. Any other id is its own name."""
    return _names().get(class_id, class_id) if re.fullmatch(r"n\d{8}", class_id) else class_id


def flat_validation_labels(folder: Path) -> Iterator[tuple[str, str]] | None:
    """(path, WordNet id) from Kaggle's table or the devkit, if one lies in or above `folder`."""
    if not any(folder.glob("ILSVRC2012_val_*")):
        return None
    for place in (folder, *folder.absolute().parents[:4]):
        if (place / _SOLUTION).is_file():
            table = Table(place / _SOLUTION, {"name": ["imageid"], "boxes": ["predictionstring"]})
            return _labelled(folder, {row["name"]: row["boxes"][:9] for _, row in table}, table.path)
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
    return {f"ILSVRC2012_val_{index:08d}": ids[number] for index, number in enumerate(numbers, 1)}


def _labelled(folder: Path, labels: dict[str, str], origin: Path) -> Iterator[tuple[str, str]]:
    for path in walk(folder):
        if Path(path).stem not in labels:
            raise VmtError(f"{origin} has no label for {path}")
        yield path, labels[Path(path).stem]
