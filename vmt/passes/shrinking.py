"""Smaller models that start from a larger one's weights."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.models.base import Config, Model
from vmt.nn.feed_forward import FeedForward
from vmt.passes.rewrite import twin

_RIDGE = 0.01


def first_blocks[M: Model](model: M, share: float) -> M:
    """A model of text with this share of each stack's blocks, and all else as it was."""
    require(0 < share <= 1, f"the share of blocks to keep must be above 0 and at most 1, not {share}")
    depths = {name: getattr(model.config, name, None) for name in ("depth", "decoder_depth")}
    fewer = {name: max(1, round(depth * share)) for name, depth in depths.items() if depth}
    return like(model, model.config.but(**fewer))


@torch.no_grad()
def fewer_units[M: Model](model: M, share: float, batches: Iterable[Tensor]) -> M:
    """A model whose image tower has at most this share of the weights, by narrower feed-forward layers.

    The units that do least on these pixels go. What they did is predicted from the others, by least squares.
    """
    prefix = "image." if hasattr(model.config, "image") else ""
    tower: Any = model.get_submodule(prefix[:-1])
    names = [prefix + name for name, module in tower.named_modules() if isinstance(module, FeedForward)]
    require(
        names, f"a {tower.config.family} model has none of our blocks to narrow; name a student with --init or --model"
    )
    total, inside = _count(tower), sum(_count(model.get_submodule(name)) for name in names)
    ratio = math.floor(8 * tower.config.mlp_ratio * (1 - (1 - share) * total / inside)) / 8
    least = math.ceil(100 - 100 * inside / total * (1 - 0.25 / tower.config.mlp_ratio)) / 100
    require(ratio >= 0.25 and share <= 1, f"narrowing gives {least:.0%} to 100% of this model's size, not {share:.0%}")
    small, moments = like(model, model.config.but(**{prefix + "mlp_ratio": ratio})), _moments(model, names, batches)
    for name in names:
        _narrow(model.get_submodule(name), small.get_submodule(name), *moments[name])
    return small


def _count(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _moments(model: Model, names: list[str], batches: Iterable[Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
    """The mean and covariance of each named layer's hidden units."""
    watched, sums = twin(model).eval(), dict.fromkeys(names, torch.zeros(()))

    def note(name: str, hidden: Tensor) -> None:
        rows = F.pad(hidden.flatten(0, -2), (0, 1), value=1)
        sums[name] = sums[name] + rows.T @ rows

    for name in names:
        watched.get_submodule(f"{name}.down").register_forward_pre_hook(
            lambda _, given, name=name: note(name, given[0])
        )
    for pixels in batches:
        watched.encode_image(pixels)
    means = {name: total[-1, :-1] / total[-1, -1] for name, total in sums.items()}
    return {name: (mean, sums[name][:-1, :-1] / sums[name][-1, -1] - mean.outer(mean)) for name, mean in means.items()}


def _narrow(old: Any, new: Any, mean: Tensor, covariance: Tensor) -> None:
    down, variance = old.down.weight, covariance.diagonal()
    kept = (variance * down.square().sum(0)).topk(new.down.weight.shape[1]).indices
    for name, tensor in old.state_dict().items():
        if not name.startswith("down."):
            new.get_parameter(name).copy_(tensor[kept])
    lost = down.index_fill(1, kept, 0)
    among = covariance[kept][:, kept] + (_RIDGE * variance.mean() + 1e-12) * torch.eye(len(kept))
    new.down.weight.copy_(down[:, kept] + torch.linalg.solve(among, covariance[kept] @ lost.T).T)
    if new.down.bias is not None:
        new.down.bias += down @ mean - new.down.weight @ mean[kept]


def like[M: Model](model: M, config: Config, leave: str = " ") -> M:
    """A model of `config` with `model`'s card, and those of its weights that fit and do not start with `leave`."""
    new = config.build()
    shapes = {name: tensor.shape for name, tensor in new.state_dict().items() if not name.startswith(leave)}
    fitting = {name: tensor for name, tensor in model.state_dict().items() if shapes.get(name) == tensor.shape}
    new.load_state_dict(fitting, strict=False)
    new.card, new.tokenizer = model.card, model.tokenizer
    new.update_card(architecture=config.to_json(), base=None, merged_share=None)
    return new.eval()  # type: ignore[return-value]
