"""How likely a model finds each of several continuations of one prompt."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vmt.base.errors import NOT_NUMBERS, require
from vmt.infer.generation import Extras
from vmt.models.text import Writer
from vmt.ops.prefixes import branching, shared_length


@torch.inference_mode()
def log_likelihoods(model: Writer, texts: Sequence[list[int]], extras: Extras = None) -> Tensor:
    """(texts), leaving out what they all start with. That part is read once, and all go through in one pass."""
    shared = min(shared_length(texts), min(map(len, texts)) - 1) - 1
    length, device = max(map(len, texts)) - shared - 1, model.device
    branches = torch.tensor([[*text[shared:], *[-1] * (shared + length + 1 - len(text))] for text in texts])
    targets = branches[:, 1:].to(device)
    read = branches[:, :-1].masked_fill(branches[:, 1:] < 0, model.config.pad_id)
    ids = torch.cat((torch.tensor(texts[0][:shared], dtype=torch.long), read.flatten()))[None]
    fits = ids.shape[1] <= model.config.length
    require(
        fits, f"the prompt and the choices take {ids.shape[1]:,} tokens, and the model takes {model.config.length:,}"
    )
    ids, ctx = model.begin({name: each.to(device) for name, each in {"ids": ids, **(extras or {})}.items()})
    visible, positions = branching(shared, len(texts), length, device)
    hidden = model.decode(ids, ctx.but(causal=False, visible=visible, positions=positions))[0, shared:]
    wanted = zip(hidden.split(256), targets.flatten().clamp(min=0).split(256), strict=True)
    each = torch.cat([model.tokens.logits(rows).log_softmax(1).gather(1, at[:, None]) for rows, at in wanted])
    totals = (each.view_as(targets) * (targets >= 0)).sum(1).cpu()
    require(totals.isfinite().all(), NOT_NUMBERS)
    return totals
