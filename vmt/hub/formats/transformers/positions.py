"""Our positions, as the learned tables of one size that transformers' classes hold."""

from typing import Any

import torch

from vmt.base.card import sides
from vmt.hub.weights import Tensors
from vmt.models.base import Model
from vmt.models.vit import ViT
from vmt.nn.context import Context
from vmt.nn.positions import Learned, Sinusoidal
from vmt.nn.stack import Stack
from vmt.passes.shrinking import like


def at_its_input_size(model: Model) -> Model:
    """Their ViTs take only the size of their position table, where ours may have been tuned at another."""
    tower = next((each for each in model.towers if isinstance(each, ViT)), None)
    if tower is None or model.processor.image.size == sides(tower.config.image_size):
        return model
    size = model.processor.image.size
    resized = like(model, model.config.but(**{"image_size" if tower is model else "image.image_size": size}))
    for old, new in zip(model.modules(), resized.modules(), strict=True):
        if isinstance(old, Learned) and isinstance(new, Learned) and new.grid:
            new.table.data = old(torch.zeros_like(new.table)[None], Context(grid=new.grid))[0][0]
    return resized


def sinusoid_tables(model: Model) -> Tensors:
    """Sinusoids, as the learned tables that they equal at the model's own size."""
    tables = {}
    for tower in model.towers:
        config: Any = tower.config
        for name, stack in model.named_modules():
            if isinstance(stack, Stack) and isinstance(stack.positions, Sinusoidal) and stack in tower.children():
                grid: Any = tower.card.image and tuple(side // config.patch_size for side in sides(config.image_size))
                rows = grid[0] * grid[1] + stack.positions.prefix if grid else config.length
                table, _ = stack.positions(torch.zeros(1, rows, config.width), Context(grid=grid))
                tables[f"{name}.positions.table"] = table[0]
    return tables
