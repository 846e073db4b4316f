"""Packing sequences for a causal model, with no padding and each shared prefix once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor

_ROW = 96  # longer rows repeat fewer prefixes, but attention grows with their square


@dataclass(frozen=True)
class Packed:
    """Each row is a prefix tree, depth first."""

    ids: Tensor
    """(rows, tokens)"""
    positions: Tensor
    """(rows, tokens): each token's depth in its tree."""
    visible: Tensor
    """(rows, 1, tokens, tokens): a token sees itself and its ancestors."""
    ends: Tensor
    """(rows, most ends): where sequences end."""
    order: Tensor
    """(sequences): each sequence's index into the flattened `ends`."""


def pack_prefixes(sequences: list[list[int]], device: torch.device) -> Packed:
    room = max(_ROW, *map(len, sequences))
    ids: list[list[int]] = [[]]
    depths: list[list[int]] = [[]]
    ends: list[list[int]] = [[]]
    places = [(0, 0)] * len(sequences)
    previous: list[int] = []
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence, shared = sequences[index], 0
        while shared < len(previous) and previous[shared] == sequence[shared]:
            shared += 1
        if len(ids[-1]) + len(sequence) - shared > room:
            shared = 0
            for rows in (ids, depths, ends):
                rows.append([])
        if shared < len(sequence):
            ids[-1] += sequence[shared:]
            depths[-1] += range(shared, len(sequence))
            ends[-1].append(len(ids[-1]) - 1)
        places[index], previous = (len(ends) - 1, len(ends[-1]) - 1), sequence

    def padded(rows: list[list[int]]) -> Tensor:
        width = max(map(len, rows))
        return torch.tensor([row + [0] * (width - len(row)) for row in rows], device=device)

    depth, last = padded(depths), padded(ends)
    # Depth first, a token's descendants are those that follow it until one is no deeper than it.
    left_subtree = (depth[:, :, None] <= depth[:, None, :]).tril(-1).cumsum(1) > 0
    order = torch.tensor([row * last.shape[1] + slot for row, slot in places], device=device)
    return Packed(padded(ids), depth, (~left_subtree).tril()[:, None], last, order)


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many tokens they all start with."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False)))


def branching(shared: int, branches: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Visibility and positions for `shared` tokens, and then `branches` of `length` that each go on from them."""
    index = torch.arange(shared + branches * length, device=device)
    branch = (index - shared).div(length, rounding_mode="floor")
    visible = (index[:, None] >= index) & ((branch[:, None] == branch) | (index < shared))
    return visible[None, None], (index - branch.clamp(min=0) * length)[None]
