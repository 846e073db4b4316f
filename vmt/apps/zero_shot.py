"""Classifying by labels that the model was never trained on."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vmt.apps.classifier import Classifier
from vmt.apps.embedder import MATCHING_MODEL, Embedder
from vmt.apps.prompts import PLAIN_TEMPLATE, Labels, label_embeddings, read_labels, read_templates
from vmt.base.errors import require, some
from vmt.base.files import PathLike
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import find_splits
from vmt.data.io.images import Picture, each_picture
from vmt.data.labelled import Labelled
from vmt.hub.saving import save
from vmt.infer.optimize import Mode
from vmt.models.base import Model
from vmt.models.clip import CLIP, Matcher
from vmt.tasks.classification.metrics import multi_hot

ByLabel = Mapping[str, Iterable[Picture]]
Examples = PathLike | ByLabel

# Measured by benchmarks/zero_shot_defaults.py.
_EVEN_COSINE = 0.255
"""For a softmax model, the cosine at which a label's fit is one half."""
_EVEN_SCORE = 0.001
"""For a sigmoid model, its own score at that fit."""
_EXAMPLE_WEIGHT = 1.0


class ZeroShotClassifier(Classifier):
    """A `Classifier` for any labels, whose head is made from their text by CLIP or SigLIP.

    `labels` is a list, a mapping from id to name, a file with a label on each line, or `imagenet`. `templates` are
    prompts with `{}` for the label. Scores are shares among the labels, and a result's `fit` says how well the
    best one fits at all. With `allow_none`, labels whose fit is below `threshold` are left out. `multi_label` scores
    each label on its own, and gives those whose score reaches the threshold. Either way, if none is left the
    answer is "none of these". `examples`, as class folders or as pictures by label, adapt the labels to your data.
    `encoding` is that of a file of labels.
    """

    def __init__(
        self,
        labels: Labels,
        model: PathLike | Model = MATCHING_MODEL,
        templates: Sequence[str] | None = None,
        mode: Mode = "balanced",
        device: str = "auto",
        *,
        multi_label: bool = False,
        allow_none: bool = False,
        threshold: float | None = None,
        examples: Examples | None = None,
        encoding: str = "utf-8",
    ) -> None:
        named, templates = read_labels(labels, encoding), None if templates is None else read_templates(templates)
        if examples is not None and not isinstance(examples, Mapping):
            examples = read_examples(Path(examples), Hints(encoding=encoding))
        embedder = Embedder(model, mode, device)
        head = zero_shot_model(embedder, named, templates, examples, multi_label)
        super().__init__(with_threshold(embedder, head, allow_none, threshold), mode, device)
        self._sources = embedder.runner.folder, embedder.runner.model.source  # for an adapter, they differ

    def save(self, folder: PathLike) -> None:
        """Write a plain classifier's folder, which needs neither the text tower nor the labels again."""
        is_source = Path(folder).expanduser().resolve() in self._sources
        require(not is_source, f"{folder} holds the model that this classifier came from, which saving would overwrite")
        save(self.runner.model, folder)


def two_tower_model(embedder: Embedder) -> CLIP:
    model = embedder.runner.model
    require(model.can("match"), f"{embedder.runner.name} has no text tower; use a model such as {MATCHING_MODEL}")
    return cast(CLIP, model)


def with_threshold(embedder: Embedder, head: Matcher, allow_none: bool, threshold: float | None = None) -> Matcher:
    """Give it the threshold or, if it needs one, the measured default."""
    if threshold is None and (head.card.multi_label or allow_none):
        threshold = _EVEN_SCORE if head.card.multi_label and two_tower_model(embedder).logit_bias is not None else 0.5
    require(threshold is None or 0 < threshold < 1, f"the threshold must be between 0 and 1, not {threshold}")
    head.update_card(threshold=threshold)
    return head


@torch.no_grad()
def zero_shot_model(
    embedder: Embedder,
    labels: dict[str, str],
    templates: list[str] | None = None,
    examples: ByLabel | None = None,
    multi_label: bool = False,
    keep: bool = True,
) -> Matcher:
    """The logits are the model's own, shifted so that their sigmoid tells how well a label fits.

    With `multi_label`, a sigmoid model's are not shifted, as it was trained to score each label alone.
    """
    clip = two_tower_model(embedder)
    weight = label_embeddings(embedder, list(labels.values()), templates or [PLAIN_TEMPLATE], keep)
    scale = clip.logit_scale.exp().cpu()
    shift = -_EVEN_COSINE * scale if clip.logit_bias is None else clip.logit_bias.cpu()
    if clip.logit_bias is not None and not multi_label:
        shift = shift - torch.tensor(_EVEN_SCORE).logit()
    offset = torch.zeros(len(labels))
    if examples is not None:
        pull, offset = _example_terms(embedder, labels, examples)
        weight = weight + pull
    model = clip.with_head(scale * weight, scale * offset + shift)
    model.update_card(labels=list(labels.values()), label_ids=list(labels), multi_label=multi_label)
    return model


def read_examples(data: Path, hints: Hints) -> ByLabel:
    """The pictures of each label in the training split."""
    splits = find_splits(data, Labelled, hints)
    found = splits.get("train") or next(iter(splits.values()))
    rows = (np.flatnonzero((found.labels == number).any(1)) for number in range(len(found.classes)))
    return {label: found.inputs.take(each) for label, each in zip(found.classes, rows, strict=True)}


def _example_terms(embedder: Embedder, labels: dict[str, str], examples: ByLabel) -> tuple[Tensor, Tensor]:
    shown = [(picture, label) for label, pictures in examples.items() for picture in each_picture(pictures)]
    data = Labelled.from_pairs((str(row), label) for row, (_, label) in enumerate(shown))
    data = data.matched_to(list(labels), list(labels.values()), "the list of labels")
    vectors = embedder.images([picture for picture, _ in shown], keep_going=True).nan_to_num()
    members = multi_hot(torch.from_numpy(data.labels), len(labels)) * vectors.any(1, keepdim=True)
    lacking = [repr(label) for label, count in zip(labels, members.sum(0), strict=True) if not count]
    require(not lacking, f"with examples, each label needs one that can be read; there is none for {some(lacking)}")
    return nearest_mean_terms(vectors, members)


def nearest_mean_terms(vectors: Tensor, members: Tensor, strength: float = _EXAMPLE_WEIGHT) -> tuple[Tensor, Tensor]:
    """A weight and a bias that favour the nearest mean of examples, the more so with more of them.

    Pictures are all nearer to each other than to any text, so only their differences are used.
    """
    counts = members.sum(0)
    means = members.T @ vectors / counts[:, None]
    centre = means.mean(0)
    trust = strength * counts.median() / (counts.median() + 12)
    pull = trust * (means - centre)
    return pull, -(pull * (means + centre)).sum(1) / 2
