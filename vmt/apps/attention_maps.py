"""Where a model looks in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vmt.base.errors import require
from vmt.base.plots import contact_sheet
from vmt.data.io.images import scaled_to
from vmt.data.processor import Processor
from vmt.infer.attention_flow import attention_flow
from vmt.models.base import Model
from vmt.models.clip import image_tower

_SHOWN_SIDE = 448


@dataclass(frozen=True)
class HeatMap:
    title: str
    heat: Tensor
    """(rows, columns) over the part of the picture that the model sees; it sums to one."""


def heat_maps(model: Model, picture: Image.Image, view: str = "rollout", layer: int | None = None) -> list[HeatMap]:
    """`rollout` follows attention through all layers (Abnar and Zuidema 2020); the other views do not."""
    flow = attention_flow(image_tower(model), model.processor.images([picture]).to(model.device))
    depth = len(flow.layers)
    require(layer is None or 1 <= layer <= depth, f"--layer must be from 1 to {depth}, not {layer}")
    if view == "heads":
        number = layer or depth
        heads = range(flow.heads(number - 1))
        return [HeatMap(f"layer {number}, head {head + 1}", flow.of_layer(number - 1, head)) for head in heads]
    if view == "layers" or layer:
        numbers = [layer] if layer else range(1, depth + 1)
        return [HeatMap(f"layer {number}", flow.of_layer(number - 1)) for number in numbers]
    return [HeatMap("all layers, rolled out", flow.rollout())]


def overlay(picture: Image.Image, processor: Processor, heat: Tensor) -> Image.Image:
    """The heat over the picture, coloured by rank. What the model's crop leaves out is grey."""
    from matplotlib import colormaps

    shown = scaled_to(picture, _SHOWN_SIDE)
    scale = [shown.width / picture.width, shown.height / picture.height] * 2
    left, top, right, bottom = (
        round(edge * by) for edge, by in zip(processor.pictures.seen_box(picture.size), scale, strict=True)
    )
    box = left, top, max(right, left + 1), max(bottom, top + 1)
    seen = shown.crop(box)
    # A few background tokens often draw far more than the rest, and would set the whole scale.
    ranks = torch.searchsorted(heat.flatten().sort().values, heat.contiguous()) / heat.numel()
    smooth = Image.fromarray(ranks.pow(3).numpy()).resize(seen.size, Image.Resampling.BICUBIC)
    colours = Image.fromarray(colormaps["inferno"](np.asarray(smooth).clip(0, 1), bytes=True)[..., :3])
    canvas = shown.convert("L").point(lambda value: value // 3).convert("RGB")
    canvas.paste(Image.blend(seen, colours, 0.55), box)
    return canvas


def draw(picture: Image.Image, processor: Processor, maps: Sequence[HeatMap], out: Path, title: str) -> None:
    panels = [(scaled_to(picture, _SHOWN_SIDE), "picture")]
    panels += [(overlay(picture, processor, each.heat), each.title) for each in maps]
    contact_sheet(out, panels, title, columns=5, panel=4.2 if len(maps) == 1 else 2.4)
