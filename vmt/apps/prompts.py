"""Labels and templates for zero-shot classification, and their embeddings."""

import runpy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.apps.embedder import Embedder
from vmt.base.errors import require, some
from vmt.base.files import PathLike, cached_bytes
from vmt.data.imagenet import imagenet_ids
from vmt.data.io.text import UTF8, read_lines
from vmt.data.labelled import tidy_label
from vmt.passes.linear import is_packed

Labels = Sequence[str] | Mapping[str, str] | PathLike
"""Names; or names by id; or "imagenet"; or a file with a name, or an id, a tab and a name, on each line."""

PLAIN_TEMPLATE = "a photo of a {}."
MOST_PROMPTS = 5_000_000
_TEMPLATE_SETS = {"simple": "SIMPLE_IMAGENET_TEMPLATES", "imagenet": "OPENAI_IMAGENET_TEMPLATES"}


@cache
def _open_clip_data() -> dict[str, Any]:
    # Importing open_clip takes seconds, and this file of it holds only data.
    spec = find_spec("open_clip")
    assert spec and spec.origin
    return runpy.run_path(str(Path(spec.origin).with_name("zero_shot_metadata.py")))


def read_labels(labels: Labels, encoding: str = UTF8) -> dict[str, str]:
    """Names by id."""
    if isinstance(labels, Mapping):
        pairs = list(labels.items())
    elif labels == "imagenet":
        pairs = list(zip(imagenet_ids(), _open_clip_data()["IMAGENET_CLASSNAMES"], strict=True))
    elif isinstance(labels, Sequence) and not isinstance(labels, str):
        pairs = [(label, label) for label in labels]
    else:
        require(Path(labels).is_file(), f"{labels} is not a file of labels, a list of them, or 'imagenet'")
        lines = (line.strip().split("\t", 1) for line in read_lines(Path(labels), encoding) if line.strip())
        pairs = [(tidy_label(cells[0]), tidy_label(cells[-1])) for cells in lines]
    require(pairs, "there are no labels")
    require(all(name.strip() for _, name in pairs), "a label is empty")
    repeated = [repr(label) for label, count in Counter(label for label, _ in pairs).items() if count > 1]
    require(not repeated, f"labels must differ, and {some(repeated)} came more than once")
    return dict(pairs)


def read_templates(templates: Sequence[str]) -> list[str]:
    """Each is text with `{}` for the label, or the name of a set: `simple` has 7, `imagenet` 80."""
    found = []
    for template in [templates] if isinstance(templates, str) else templates:
        if template in _TEMPLATE_SETS:
            found += [fill("{}") for fill in _open_clip_data()[_TEMPLATE_SETS[template]]]
        else:
            require("{}" in template, f"the template {template!r} has no {{}} for the label")
            found.append(template)
    require(found, "there are no templates")
    return found


def label_embeddings(embedder: Embedder, names: list[str], templates: list[str], keep: bool = True) -> Tensor:
    """(labels, width): the mean over each label's prompts, at unit length. With `keep`, it is cached on disk."""
    require(len(names) * len(templates) <= MOST_PROMPTS, f"labels times templates is above {MOST_PROMPTS:,}")
    runner = embedder.runner
    if not keep or is_packed(runner.model):  # packed weights cannot be hashed
        return _encode(embedder, names, templates)
    model = runner.model
    reading = [model.config.to_json(), asdict(model.processor.text), runner.mode, str(runner.precision)]
    key = [runner.cache_key, *reading, names, templates]
    stored = cached_bytes("labels", key, lambda: _encode(embedder, names, templates).numpy().tobytes())
    return torch.frombuffer(bytearray(stored), dtype=torch.float32).view(len(names), -1)


def _encode(embedder: Embedder, names: list[str], templates: list[str]) -> Tensor:
    # In order of their text, prompts that share a prefix fall in one batch.
    prompts = sorted((template.replace("{}", name), row) for row, name in enumerate(names) for template in templates)
    owners, sums = torch.tensor([row for _, row in prompts]), torch.zeros(len(names), embedder.width)
    for rows, vectors in embedder.text_batches([prompt for prompt, _ in prompts]):
        sums.index_add_(0, owners[rows], vectors)
    return F.normalize(sums, dim=1)
