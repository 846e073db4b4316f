"""ImageNet's class names."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path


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
