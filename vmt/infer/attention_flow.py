"""How attention carries a picture's patches to the pooled output."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.errors import require
from vmt.models.base import ImageModel
from vmt.nn.windows import Windowed
from vmt.ops.positions import Grid
from vmt.ops.windows import Windows, plan_windows
from vmt.passes.recording import Record, record_attention


@dataclass(frozen=True)
class Layer:
    weights: Tensor
    """(windows or 1, heads, queries, keys)"""
    grid: Grid
    windows: Windows | None = None

    def spread(self, share: Tensor, head: int | None) -> Tensor:
        """Hand each query's share of the output, (tokens), on to the keys that it reads."""
        weights = self.weights.mean(1) if head is None else self.weights[:, head]
        if self.windows is None:
            return share @ weights[0]
        queries = F.pad(share, (0, 1))[self.windows.gather].view(len(weights), 1, -1)
        return (queries @ weights).flatten()[self.windows.scatter]


@dataclass(frozen=True)
class Flow:
    layers: list[Layer]
    pooling: Tensor | None
    """(tokens): each token's share of the output, where they are not all alike."""

    def heads(self, index: int) -> int:
        return self.layers[index].weights.shape[1]

    def of_layer(self, index: int, head: int | None = None) -> Tensor:
        """(rows, columns): what the pooled tokens read in one layer."""
        layer = self.layers[index]
        return _on_grid(layer.spread(self._start(layer), head), layer.grid)

    def rollout(self) -> Tensor:
        """(rows, columns): through all layers, each half attention and half skip connection."""
        share, grid = self._start(self.layers[-1]), self.layers[-1].grid
        for layer in reversed(self.layers):
            share, grid = _coarser_to(share, grid, layer.grid), layer.grid
            share = (share + layer.spread(share, None)) / 2
        return _on_grid(share, grid)

    def _start(self, layer: Layer) -> Tensor:
        return torch.ones(math.prod(layer.grid)) if self.pooling is None else self.pooling


def _on_grid(share: Tensor, grid: Grid) -> Tensor:
    patches = share[-math.prod(grid) :]
    return (patches / patches.sum()).view(grid)


def _coarser_to(share: Tensor, grid: Grid, finer: Grid) -> Tensor:
    """Shares of a grid's tokens, handed to the tokens of a finer grid that were merged into them."""
    while grid != finer:
        doubled = F.interpolate(share.view(1, 1, *grid), scale_factor=2)[0, 0] / 4
        grid = min(2 * grid[0], finer[0]), min(2 * grid[1], finer[1])
        share = doubled[: grid[0], : grid[1]].flatten()
    return share


def _layers(model: ImageModel, records: dict[str, Record]) -> list[Layer]:
    layers = []
    for name, record in records.items():
        if grid := record.grid:  # an attention pool has none
            weights, owner = record.weights.float().cpu(), model.get_submodule(name.rpartition(".")[0])
            plan = plan_windows(grid, owner.size, owner.shift, weights.device) if isinstance(owner, Windowed) else None
            layers.append(Layer(weights, grid, plan))
    require(
        layers, f"attention maps need self-attention on vmt's own core, and this {model.config.family} model has none"
    )
    return layers


def attention_flow(model: ImageModel, pixels: Tensor) -> Flow:
    """For one picture, (1, 3, height, width)."""
    records = record_attention(model, lambda recorded: recorded.features(pixels))
    layers = _layers(model, records)
    weights = {name: record.weights for name, record in records.items()}
    return Flow(layers, model.pooling_shares(math.prod(layers[0].grid), weights))


def label_relevance(classifier: ImageModel, pixels: Tensor, label: int) -> Tensor:
    """(rows, columns): the attention that each patch draws, as far as it favours one label over the others."""

    def lead(model: ImageModel) -> Tensor:
        logits = model(pixels)[0]
        return logits[label] - (logits.mean() if len(logits) > 1 else 0)

    layers = _layers(classifier, record_attention(classifier, lead, explain=True))
    total = torch.full((math.prod(layers[0].grid),), 1e-30)
    for layer in layers:
        drawn = layer.spread(torch.ones(len(layer.windows.scatter) if layer.windows else layer.weights.shape[2]), None)
        total += _coarser_to(drawn[-math.prod(layer.grid) :], layer.grid, layers[0].grid)
    return _on_grid(total, layers[0].grid)
