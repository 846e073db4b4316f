"""Which tokens a model of text reads for each token."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from vmt.base.card import Generation
from vmt.base.errors import require
from vmt.base.plots import figure, short
from vmt.infer.writing import write_all
from vmt.models.base import Model
from vmt.models.text import Writer
from vmt.passes.recording import record_attention

_MOST_TOKENS = 128


@dataclass(frozen=True)
class TokenMap:
    title: str
    queries: list[str]
    keys: list[str]
    heat: Tensor
    """(queries, keys), each row summing to one."""


def token_maps(model: Model, text: str, view: str = "rollout", layer: int | None = None) -> list[TokenMap]:
    """Self-attention; for an encoder-decoder, also that of its own answer, and the answer's cross-attention."""
    tokenizer = model.processor.require_tokenizer()
    sequences = [tokenizer.encode([text])[0]]
    require(0 < len(sequences[0]) <= _MOST_TOKENS, f"a map shows 1 to {_MOST_TOKENS} tokens, not {len(sequences[0])}")
    answer: list[int] = []
    if model.can("translate"):
        writer = cast(Writer, model)
        (answer,) = write_all(writer, sequences, model.card.generation or Generation())
        start, _ = writer.begin({"ids": torch.tensor(sequences, device=model.device)})
        sequences.append(start[0].tolist() + answer[:-1])
    records = record_attention(model, lambda run: run(*(torch.tensor([ids], device=model.device) for ids in sequences)))
    require(records, f"vmt draws no attention maps for a {model.config.family} model without attention")

    def names(ids: list[int]) -> list[str]:
        return [tokenizer.parsed.decode([each], skip_special_tokens=False).strip() or "␣" for each in ids]

    source, read, written = names(sequences[0]), names(sequences[-1]), names(answer)
    kinds = {
        "self-attention": ("stack.", ".attention.", source, source),
        "encoder": ("encoder.", ".attention.", source, source),
        "decoder": ("decoder.", ".attention.", written, read),
        "cross-attention": ("decoder.", ".cross.", written, source),
    }
    maps = []
    for kind, (stack, residual, queries, keys) in kinds.items():
        layers = [
            each.weights[0].cpu() for name, each in records.items() if name.startswith(stack) and residual in name
        ]
        for title, heat in _views(layers, view, layer) if layers else ():
            maps.append(TokenMap(f"{kind}, {title}", queries, keys, heat))
    return maps


def _views(layers: list[Tensor], view: str, layer: int | None) -> list[tuple[str, Tensor]]:
    require(layer is None or 1 <= layer <= len(layers), f"--layer must be from 1 to {len(layers)}, not {layer}")
    if view == "heads":
        number = layer or len(layers)
        return [(f"layer {number}, head {head}", heat) for head, heat in enumerate(layers[number - 1], 1)]
    means = [heads.mean(0) for heads in layers]
    if view == "layers" or layer:
        return [(f"layer {number}", heat) for number, heat in enumerate(means, 1) if layer in (None, number)]
    # Rolled out, every row would end up on the few tokens that all attend to.
    return [("mean of all layers", torch.stack(means).mean(0))]


def draw(maps: list[TokenMap], out: Path) -> None:
    columns = min(len(maps), 3)
    side = min(1.8 + 0.17 * max(max(each.heat.shape) for each in maps), 40 / math.ceil(len(maps) / columns) ** 0.5)
    with figure(out, math.ceil(len(maps) / columns), columns, (side, side)) as axes:
        for axis, each in zip(axes, maps, strict=False):
            axis.imshow(each.heat.numpy(), cmap="Blues", vmin=0)
            axis.set_title(each.title)
            axis.set_xticks(range(len(each.keys)), [short(key, 14) for key in each.keys], rotation=90)
            axis.set_yticks(range(len(each.queries)), [short(query, 14) for query in each.queries])
        for axis in axes[len(maps) :]:
            axis.set_visible(False)
