"""`vmt attention`."""

import os
from pathlib import Path
from typing import Literal

from vmt.apps.commands.common import ModelFlags, check_figure, print_json, print_table
from vmt.base.errors import require


def attention(
    path: str,
    /,
    flags: ModelFlags,
    out: Path = Path("attention.png"),
    view: Literal["rollout", "layers", "heads"] = "rollout",
    layer: int | None = None,
) -> None:
    """Draw a heat map of where a model looks in a picture or a text. Maps are exact in every mode.

    Args:
        path: The picture or, for a model of text, the text.
        out: The figure to write: .png, .jpg, .svg or .pdf.
        view: All layers combined, each layer, or each head of one layer.
        layer: Only this layer, counted from 1. For heads, the default is the last.
    """
    check_figure(out, "--out")
    require(os.path.realpath(out) != os.path.realpath(path), "--out would overwrite the picture")
    from vmt.apps import attention_maps, text_attention
    from vmt.apps.classifier import DEFAULT_MODEL
    from vmt.base.hardware import pick_device
    from vmt.data.io.images import read_image
    from vmt.hub.loading import load

    model = load(flags.model or DEFAULT_MODEL).to(pick_device(flags.device))
    drawn = not (model.can("detect") or model.can("caption"))  # a map follows one pooled output, which these lack
    require(drawn, f"vmt draws no attention maps for a {model.config.family} model")
    if model.card.image:
        picture = read_image(path, at_least=640)
        maps = attention_maps.heat_maps(model, picture, view, layer)
        attention_maps.draw(picture, model.processor, maps, out, Path(path).name)
        lines = [{"path": path, "view": each.title, "heat": each.heat.tolist()} for each in maps]
    else:
        tables = text_attention.token_maps(model, path, view, layer)
        text_attention.draw(tables, out)
        lines = [
            {"input": path, "view": each.title, "queries": each.queries, "keys": each.keys, "heat": each.heat.tolist()}
            for each in tables
        ]
    if flags.json:
        for line in lines:
            print_json(line | {"out": str(out)})
    else:
        print_table(("input", "maps", "out"), [(path, len(lines), out)])
