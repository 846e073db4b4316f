"""The LM head's matmul in low precision, without losing the choice of token."""

import torch
from torch import Tensor, nn

from vmt.nn.vocabulary import LMHead, Vocabulary
from vmt.ops.selection import best_of
from vmt.passes.linear import InferenceLinear, linear_from

_CHECKED = 8


class PackedLMHead(LMHead):
    """All logits roughly, then the best few again in fp32."""

    def __init__(self, lm_head: LMHead, embeddings: Tensor, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.weight, self.bias, self.scale = lm_head.weight, lm_head.bias, lm_head.scale
        self.exact, matrix = dtype == torch.float32, lm_head.matrix(embeddings)
        # What all logits share can be ten times their spread, and would take the digits that they have.
        self.shared = nn.Buffer(
            torch.stack([part.float().sum(0) for part in matrix.split(4096)]).sum(0) / len(matrix), persistent=False
        )
        centred = torch.empty_like(matrix, dtype=torch.float32 if dtype == torch.int8 else dtype)
        for rows, part in zip(centred.split(4096), matrix.split(4096), strict=True):  # with no wide copy of it all
            rows.copy_(part - self.shared)
        self.rough = InferenceLinear(linear_from(centred, self.bias), dtype, torch.float32)

    def forward(self, hidden: Tensor, embeddings: Tensor) -> Tensor:
        rows = hidden.flatten(0, -2) * self.scale
        logits = self._roughly(rows).add_((rows @ self.shared)[:, None])
        if not self.exact:
            _, best = best_of(logits, min(_CHECKED, logits.shape[1]))
            again = (self.matrix(embeddings)[best] * rows[:, None]).sum(2)
            logits.scatter_(1, best, again if self.bias is None else again + self.bias[best])
        return logits.unflatten(0, hidden.shape[:-1])

    def _roughly(self, rows: Tensor) -> Tensor:
        if self.rough.lowered and self.rough.dtype == torch.int8:
            # A few channels can be hundreds of times the rest, which one 8-bit scale would round to zero.
            usual = 8 * rows.abs().mean(1, keepdim=True)
            bulk = rows.clamp(-usual, usual)
            if (rows.abs() > 3 * usual).any():
                first, second = self.rough(torch.cat((bulk, rows - bulk))).chunk(2)
                return first + second if self.bias is None else first + second - self.bias
        return self.rough(rows)


def pack_lm_heads(model: nn.Module, dtype: torch.dtype) -> None:
    for vocabulary in list(model.modules()):
        if isinstance(vocabulary, Vocabulary) and type(vocabulary.readout) is LMHead:
            vocabulary.readout = PackedLMHead(vocabulary.readout, vocabulary.weight, dtype)
