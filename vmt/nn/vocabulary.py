"""Token ids to vectors, and vectors back to logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.ops.token_loss import target_rows, token_loss


class LMHead(nn.Module):
    """Logits from the input embeddings themselves or, if they are not `tied`, from weights of its own."""

    def __init__(self, size: int, width: int, tied: bool = True, bias: bool = False, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.weight = None if tied else nn.Parameter(nn.init.normal_(torch.empty(size, width), std=0.02))
        self.bias = nn.Parameter(torch.zeros(size)) if bias else None

    def matrix(self, embeddings: Tensor) -> Tensor:
        return embeddings if self.weight is None else self.weight

    def forward(self, hidden: Tensor, embeddings: Tensor) -> Tensor:
        return F.linear(hidden * self.scale, self.matrix(embeddings).to(hidden.dtype), self.bias)


class Vocabulary(nn.Module):
    def __init__(self, size: int, width: int, std: float, scale: float = 1.0, lm_head: LMHead | None = None) -> None:
        super().__init__()
        self.scale, self.readout = scale, lm_head  # stored weights know the LM head by this name
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(size, width), std=std))
        self.stream = nn.Buffer(torch.zeros(0), persistent=False)  # it has the model's type, where `weight` is narrower

    def forward(self, ids: Tensor) -> Tensor:
        """(batch, tokens) to (batch, tokens, width)."""
        rows = F.embedding(ids, self.weight)
        return rows.to(self.stream.dtype) * self.scale

    def logits(self, hidden: Tensor) -> Tensor:
        """(..., width) to (..., size)."""
        assert self.readout is not None
        return self.readout(hidden, self.weight)

    def loss(self, hidden: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The summed cross-entropy of (..., width) against (...), where -1 is no target."""
        assert self.readout is not None
        hidden, targets = target_rows(hidden, targets)
        lm_head = self.readout
        matrix = lm_head.matrix(self.weight).to(self.stream.dtype)
        return token_loss(hidden * lm_head.scale, matrix, lm_head.bias, targets, smoothing)
