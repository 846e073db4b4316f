"""How attention carries a picture's patches to the pooled output."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.models.base import ImageModel
from vmt.models.vit import ViT
from vmt.nn.windows import Windowed
from vmt.ops.positions import Grid
from vmt.ops.windows import Windows, plan_windows
from vmt.passes.recording import record_attention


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
            if layer.grid != grid:
                share = F.interpolate(share.view(1, 1, *grid), scale_factor=2)[0, 0]
                share, grid = share[: layer.grid[0], : layer.grid[1]].flatten(), layer.grid
            share = (share + layer.spread(share, None)) / 2
        return _on_grid(share, grid)

    def _start(self, layer: Layer) -> Tensor:
        return torch.ones(math.prod(layer.grid)) if self.pooling is None else self.pooling


def _on_grid(share: Tensor, grid: Grid) -> Tensor:
    patches = share[-math.prod(grid) :]
    return (patches / patches.sum()).view(grid)


def attention_flow(model: ImageModel, pixels: Tensor) -> Flow:
    """For one picture, (1, 3, height, width)."""
    records = record_attention(model, lambda recorded: recorded.features(pixels))
    layers, pooling = [], None
    for name, record in records.items():
        weights, grid = record.weights.float().cpu(), record.grid
        owner = model.get_submodule(name.rpartition(".")[0])
        if grid is None:  # the attention pool, whose one query reads the patches
            pooling = weights[0].mean(0)[0]
        elif isinstance(owner, Windowed):
            layers.append(Layer(weights, grid, plan_windows(grid, owner.size, owner.shift, weights.device)))
        else:
            layers.append(Layer(weights, grid))
    if isinstance(model, ViT):
        patches = torch.ones(math.prod(layers[0].grid)) if pooling is None else pooling
        pooling = F.pad(patches, (model.prefix_length, 0))
        if model.config.pool == "token":
            pooling = F.one_hot(torch.tensor(0), len(pooling)).float()
    return Flow(layers, pooling)
