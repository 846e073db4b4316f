"""What layers keep between steps of decoding: KV caches and recurrent states."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn


class LayerState:
    """One layer's part of a `Cache`: (batch, ...) tensors of fixed shape, which the layer updates in place."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors

    def select(self, rows: Tensor, length: int | None) -> None:
        """Let row `i` continue from row `rows[i]`. With fewer `rows`, the batch shrinks."""
        self.tensors = tuple(each[: len(rows)].copy_(each[rows]) for each in self.tensors)


def _stored_type(heads: Tensor) -> torch.dtype:
    """A CPU attends with one query three times faster in fp32 than in bf16."""
    return torch.float32 if heads.is_cpu else heads.dtype


class KVCache(LayerState):
    """Self-attention's keys and values, as (2, batch, heads, capacity, head_width)."""

    def __init__(self, key: Tensor, cache: "Cache") -> None:
        allocate = key.new_zeros if cache.static else key.new_empty  # a mask would not hide a NaN
        self.stored = allocate((2, *key.shape[:2], cache.capacity, key.shape[3]), dtype=_stored_type(key))

    def extend(self, key: Tensor, value: Tensor, cache: "Cache") -> tuple[Tensor, Tensor]:
        """Store the new (batch, heads, tokens, head_width), and return all that attention reads."""
        keys, values = self.stored[:, :, :, : cache.keys(key.shape[2])]
        if cache.length is None:
            keys[:, :, cache.position], values[:, :, cache.position] = key.to(keys), value.to(values)
        else:
            keys[:, :, cache.length :], values[:, :, cache.length :] = key, value
        return keys, values

    def select(self, rows: Tensor, length: int | None) -> None:
        used, self.stored = self.stored[:, :, :, :length], self.stored[:, : len(rows)]
        self.stored[:, :, :, :length] = used.index_select(1, rows)


class CrossKVCache(LayerState):
    """Cross-attention's keys and values. No step changes them, so the beams of a prompt hold the same."""

    def __init__(self, key: Tensor, value: Tensor) -> None:
        super().__init__(*(each.to(_stored_type(each)).contiguous() for each in (key, value)))

    def select(self, rows: Tensor, length: int | None) -> None:
        if len(rows) < len(self.tensors[0]):
            self.tensors = tuple(each[rows] for each in self.tensors)


class Cache:
    """Every layer's state, with room for `capacity` tokens. Its owner calls `advance` after each forward pass.

    `position` counts the tokens so far, and `length` does so on the host, so that attention can skip unused room.
    After its first pass a `static` cache has no `length`: each step reads one token, and all have the same shapes.
    """

    def __init__(self, capacity: int, device: torch.device | None = None, static: bool = False) -> None:
        self.capacity, self.static = capacity, static
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.length: int | None = 0
        self._states: dict[nn.Module, LayerState] = {}

    def state[S: "LayerState"](self, layer: nn.Module, make: Callable[[], S]) -> S:
        """The layer's own part, which `make` gives on the first pass."""
        if layer not in self._states:
            self._states[layer] = make()
        return cast(S, self._states[layer])

    @property
    def remembers(self) -> bool:
        """Whether any layer keeps something of the tokens so far."""
        return any(not isinstance(state, CrossKVCache) for state in self._states.values())

    def slots(self, count: int) -> Tensor:
        """(count): where the next tokens go."""
        return self.position if count == 1 else self.position + torch.arange(count, device=self.position.device)

    def keys(self, count: int) -> int:
        """How many slots attention reads, with `count` new tokens."""
        return self.capacity if self.length is None else self.length + count

    def advance(self, count: int) -> None:
        self.position += count
        self.length = None if self.static else self.keys(count)

    def select(self, rows: Tensor) -> None:
        for state in self._states.values():
            state.select(rows, self.length)
