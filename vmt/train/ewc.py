"""Elastic weight consolidation (Kirkpatrick et al. 2017): weights that mattered to old data are held in place."""

import copy
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.console import track
from vmt.base.errors import require
from vmt.base.outputs import replacing
from vmt.data.batches import Draw, Source
from vmt.hub.weights import Tensors, has_checksum, read_tensors, write_tensors
from vmt.models.base import Model
from vmt.train.objective import Objective
from vmt.train.settings import Settings

IMPORTANCE = "importance.safetensors"
_BATCHES, _ROWS = 64, 4


def write_importance(objective: Objective, best: Model, source: Source, settings: Settings) -> None:
    """The diagonal of the empirical Fisher information, scaled to a mean of one, plus that of earlier tasks."""
    objective, order = copy.copy(objective), np.random.default_rng(settings.seed)
    objective.model = best
    batches = (source.load(Draw(order.integers(len(source), size=_ROWS)))[0] for _ in range(_BATCHES))
    trained = {name: weight for name, weight in objective.model.named_parameters() if weight.requires_grad}
    squares = {name: torch.zeros_like(weight) for name, weight in trained.items()}
    for batch in track(filter(None, batches), "weighing", "batches", _BATCHES):
        with objective.model.autocast():
            loss = objective.loss(source.on_device(batch, best.device))["loss"]
        gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        # Each batch counts alike, or a model that fits its data would be judged by its one or two mistakes.
        scale = torch.nn.utils.get_total_norm(gradients).clamp(min=1e-20)
        for square, gradient in zip(squares.values(), gradients, strict=True):
            square += (gradient / scale).nan_to_num().square()
    mean = sum(each.sum() for each in squares.values()) / sum(each.numel() for each in squares.values())
    earlier = _importance(objective.model, settings)
    found = {name: square / (mean + 1e-30) + earlier.get(name, 0) for name, square in squares.items()}
    with replacing(settings.folder / "best" / IMPORTANCE, has_checksum) as partial:
        write_tensors(found, partial)


def anchors_for(model: Model, settings: Settings) -> dict[str, tuple[Tensor, Tensor]]:
    """Each held weight's starting value and stiffness. The penalty is half of stiffness times distance squared."""
    return {
        name: (model.get_parameter(name).detach().clone(), settings.ewc * importance)
        for name, importance in _importance(model, settings).items()
    }


def _importance(model: Model, settings: Settings) -> Tensors:
    if not settings.ewc:
        return {}
    path = Path(settings.init or "").expanduser() / IMPORTANCE
    require(path.is_file(), f"--ewc needs {path}: run the command that trained --init again, with --importance")
    stored, found = read_tensors(path), {}
    for name, weight in model.named_parameters():
        if weight.requires_grad and name in stored:
            added = len(weight) - len(stored[name])  # a head's rows for new classes are free
            found[name] = F.pad(stored[name], (0, 0) * (weight.ndim - 1) + (0, added)).to(weight.device)
    require(any(not name.startswith("head.") for name in found), f"{path} is for other weights than those that train")
    return found
