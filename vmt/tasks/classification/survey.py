"""What a sample of the training pictures says about how to train on them. It takes a few seconds."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import UnreadableFile, VmtError
from vmt.base.hardware import pick_device
from vmt.data.augment.batched import FLIPS
from vmt.data.batches import Draw
from vmt.data.io.images import read_image
from vmt.data.labelled import Labelled
from vmt.data.processor import Processor
from vmt.data.sources.pictures import Pictures
from vmt.hub.loading import load
from vmt.infer.optimize import for_inference
from vmt.infer.streams import map_streams
from vmt.models.base import ImageModel
from vmt.models.clip import image_tower
from vmt.tasks.classification.metrics import multi_hot
from vmt.tasks.classification.ridge import Ridge
from vmt.train.settings import Settings

_PICTURES, _CLASSES = 192, 16
_PROBED, _FLIPPED_SIDE = 128, 112
_TELLING = 0.94
_DIRECTIONS = 12


class Survey:
    """Facts for a recipe's values. Each is worked out when it is asked for, by `--init` on at most 192 pictures."""

    def __init__(self, data: Labelled, settings: Settings) -> None:
        self.data, self.settings = data, settings

    @cached_property
    def side(self) -> float:
        """The median of the pictures' sides, in pixels."""
        sides = []
        for path in self._sample.inputs.take(range(min(len(self._sample), 16))):
            with suppress(UnreadableFile):
                image = read_image(path, at_least=1)
                sides.append(math.prod(image.info.get("whole_size", image.size)) ** 0.5)
        return float(np.median(sides or [0]))

    @cached_property
    def weight_scale(self) -> float:
        """The usual size of a weight in the starting model's linear layers. AdamW's steps do not adapt to it."""
        layers = (each for each in self._tower.modules() if isinstance(each, nn.Linear | nn.Conv2d))
        sizes = [float(each.weight.detach().flatten()[::97].square().mean().sqrt()) for each in layers]
        return round(float(np.median(sizes or [1])), 3)

    @cached_property
    def probe_accuracy(self) -> float:
        """How well the frozen features already tell the classes apart: 0 by chance, 1 with no mistake."""
        labels, found = self._look(_PROBED, None, lambda pixels: [self._model.features(pixels)])
        if len(labels) < 4:
            return 0.0
        ridge, rows = Ridge(found[0], labels, len(self.data.classes)), torch.arange(len(labels))
        ridge.fit(torch.ones(len(labels)))
        predicted, truth = ridge.left_out(rows), ridge.targets(rows)
        if self.data.multi_label:
            right, by_chance = ((predicted > 0.5) == truth).all(1), 0.0
        else:
            right, by_chance = truth[rows, predicted.argmax(1)], float(truth.mean(0).max())
        return round(max(float(right.float().mean()) - by_chance, 0) / max(1 - by_chance, 0.01), 2)

    def allows(self, flip: str) -> bool:
        """Whether flipped pictures pass for others of their class. `flip` is the name of the setting.

        They do not if the flipped one of a pair can nearly always be told, as with upright things and writing. And
        if any flip turns one class into another, the classes are about direction, and none is allowed.
        """
        labels, views = self._flipped
        if len(labels) < 8:
            return False
        members = multi_hot(labels, len(self.data.classes))
        members = members[:, members.any(0)]
        for each in views:
            changes = F.normalize(each[:, :1] - each[:, 1:], dim=2, eps=1e-4).transpose(0, 1)
            alike = dict(zip(FLIPS, changes @ changes.mT, strict=True))
            told = max(_told(alike[flip]), _told(alike[flip] * (members @ members.T)))
            if told > _TELLING or any(_swaps(some, members) for some in alike.values()):
                return False
        return True

    @cached_property
    def _flipped(self) -> tuple[Tensor, list[Tensor]]:
        """The layout of the model's features, and the edges. Each is (pictures, 1 + flips, width), unflipped first."""

        def describe(plain: Tensor) -> list[Tensor]:
            pixels = torch.stack([plain, *(flip(plain) for flip in FLIPS.values())], 1).flatten(0, 1)
            layout = F.adaptive_avg_pool2d(_grid(self._model, pixels).float().cpu(), 2).flatten(1)
            return [each.unflatten(0, (len(plain), -1)) for each in (layout, _edges(pixels.cpu()))]

        return self._look(_PICTURES, _FLIPPED_SIDE, describe)

    def _look(
        self, count: int, side: int | None, describe: Callable[[Tensor], list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        """The labels of the pictures that can be read, and what `describe` makes of them."""
        model, some = self._model, self._sample.take(np.arange(min(count, len(self._sample))))
        image = model.processor.image
        processor = Processor(
            replace(model.card, image=(image.at(min(side, *image.size)) if side else image).squeezed())
        )
        source = Pictures(some.inputs, processor)

        def look(indices: np.ndarray) -> list[Tensor]:
            batch = source.load(Draw(indices))[0]
            found = describe(processor.normalize(batch["pixels"].to(model.device))) if batch else []
            return found and [batch["index"], *(each.float().cpu() for each in found)]

        parts = filter(None, map_streams(look, source.plan(8, None), model.device))
        indices, *found = [torch.cat(column) for column in zip(*parts, strict=True)] or [torch.arange(0)]
        return torch.from_numpy(some.labels)[indices], found

    @cached_property
    def _tower(self) -> ImageModel:
        return image_tower(load(self.settings.init or ""))

    @cached_property
    def _model(self) -> ImageModel:
        return for_inference(self._tower, "balanced", pick_device(self.settings.device))

    @cached_property
    def _sample(self) -> Labelled:
        """Of at most 16 classes, which take turns as long as they have pictures."""
        order = np.random.default_rng(0).permutation(len(self.data))
        strata = self.data.rarest_labels()[order]
        _, first, counts = np.unique(strata, return_index=True, return_counts=True)
        chosen = strata[first[np.lexsort((first, -counts.clip(max=_PICTURES // _CLASSES)))][:_CLASSES]]
        members = [order[strata == each][:_PICTURES] for each in chosen]
        turns = np.concatenate([np.arange(len(each)) for each in members])
        return self.data.take(np.concatenate(members)[turns.argsort(kind="stable")[:_PICTURES]])


def _grid(model: ImageModel, pixels: Tensor) -> Tensor:
    try:
        return model.feature_map(pixels)
    except VmtError:  # a family need not have one
        return model.features(pixels)[..., None, None]


def _told(alike: Tensor) -> float:
    """The share of pairs whose order all the other pairs tell, by ridge regression on how alike their changes are."""
    inverse = torch.linalg.inv(alike + 0.5 * torch.eye(len(alike)))
    return float((inverse.sum(1) < 0.999 * inverse.diag()).float().mean())


def _swaps(alike: Tensor, members: Tensor) -> bool:
    """Whether two classes change in opposite ways: nearly every picture of each, and beyond chance."""
    votes = ((alike - alike.diag().diag()) @ members).sign()
    balance, sizes = members.T @ votes, members.sum(0)[:, None]
    opposed = (balance < -3.4 * sizes.sqrt()) & (balance < -0.7 * sizes)
    return bool((opposed & opposed.T).any())


def _edges(pixels: Tensor) -> Tensor:
    """Where the colours lie, and which way their edges face. Pretrained models have learned to ignore mirroring."""
    red, green, blue = pixels.unbind(1)
    planes = torch.stack((pixels.mean(1), red - green, (red + green) / 2 - blue), 1)
    down, across = torch.gradient(planes, dim=(2, 3))
    direction = (down.atan2(across) * _DIRECTIONS / (2 * math.pi)).round().long() % _DIRECTIONS
    rows, columns = (torch.arange(side) * 2 // side for side in pixels.shape[2:])
    bins = (direction * 4 + rows[:, None] * 2 + columns).flatten(2)
    energy = planes.new_zeros(len(planes), 3, 4 * _DIRECTIONS).scatter_add_(2, bins, (down**2 + across**2).flatten(2))
    whole = energy.unflatten(2, (_DIRECTIONS, 4)).sum(3)
    histograms = [F.normalize(each.flatten(1).sqrt()) for each in (whole, energy)]
    return torch.cat((*histograms, F.adaptive_avg_pool2d(planes, 4).flatten(1) / 4), 1)
