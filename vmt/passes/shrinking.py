"""A shallower model that starts from a deeper one's weights."""

import math
from typing import TypeVar

from vmt.base.errors import require
from vmt.models.base import Config, Model

M = TypeVar("M", bound=Model)


def _shallower(config: Config, share: float) -> Config:
    def fewer(depth: int) -> int:
        return max(1, math.floor(depth * share + 1e-6))

    depths = {name: fewer(depth) for name in ("depth", "decoder_depth") if (depth := getattr(config, name, None))}
    if hasattr(config, "depths"):
        return config.but(depths=tuple(map(fewer, config.depths)))
    return config.but(**depths) if depths else config.but(image=_shallower(config.image, share))  # type: ignore[attr-defined]


def first_blocks(model: M, share: float) -> M:
    """A new model with this share of each stack's blocks, and all else as it was. Of two towers, the text's stays."""
    require(0 < share <= 1, f"the share of blocks to keep must be above 0 and at most 1, not {share}")
    return like(model, _shallower(model.config, share))


def like(model: M, config: Config, leave: str = " ") -> M:
    """A model of `config` with `model`'s card, and those of its weights that fit and do not start with `leave`."""
    new = config.build()
    shapes = {name: tensor.shape for name, tensor in new.state_dict().items() if not name.startswith(leave)}
    fitting = {name: tensor for name, tensor in model.state_dict().items() if shapes.get(name) == tensor.shape}
    new.load_state_dict(fitting, strict=False)
    new.card, new.tokenizer = model.card, model.tokenizer
    new.describe(architecture=config.to_json(), base=None, merged_share=None)
    return new.eval()  # type: ignore[return-value]
