"""Keys and values kept between steps of decoding."""

from collections.abc import Callable

from torch import Tensor, nn

KeysAndValues = tuple[Tensor, Tensor]


def _as_stored(heads: Tensor) -> Tensor:
    """A CPU attends with one query three times faster in fp32 than in bf16."""
    return heads.float() if heads.is_cpu else heads


class Cache:
    """Owned by the caller, who adds to `length` after each forward pass.

    Room for `capacity` tokens is allocated once, when a layer first writes.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._growing: dict[nn.Module, Tensor] = {}
        self._fixed: dict[nn.Module, KeysAndValues] = {}

    def extend(self, layer: nn.Module, key: Tensor, value: Tensor) -> KeysAndValues:
        """Store the new (batch, heads, tokens, head_width), and return all so far."""
        batch, heads, tokens, head_width = key.shape
        if layer not in self._growing:
            self._growing[layer] = _as_stored(key).new_empty(2, batch, heads, self.capacity, head_width)
        end = self.length + tokens
        keys, values = self._growing[layer][:, :, :, :end]
        keys[:, :, self.length :], values[:, :, self.length :] = key, value
        return keys, values

    def once(self, layer: nn.Module, compute: Callable[[], KeysAndValues]) -> KeysAndValues:
        """Keys and values that no step changes: those of cross-attention."""
        if layer not in self._fixed:
            key, value = compute()
            self._fixed[layer] = _as_stored(key).contiguous(), _as_stored(value).contiguous()
        return self._fixed[layer]

    def reorder(self, rows: Tensor) -> None:
        """Let row `i` continue from row `rows[i]`, which must have read the same memory."""
        for stored in self._growing.values():
            stored[:, :, :, : self.length] = stored[:, :, :, : self.length].index_select(1, rows)

    def keep_rows(self, rows: Tensor) -> None:
        """Shrink the batch to these rows."""
        for layer, stored in self._growing.items():
            stored[:, : len(rows), :, : self.length] = stored[:, :, :, : self.length].index_select(1, rows)
            self._growing[layer] = stored[:, : len(rows)]
        self._fixed = {layer: (key[rows], value[rows]) for layer, (key, value) in self._fixed.items()}
