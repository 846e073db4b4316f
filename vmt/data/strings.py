"""A long list of strings that worker processes can share."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np
import torch


class Strings:
    """Held in two tensors rather than as objects.

    Reading a Python object writes its reference count, so each forked worker would come to copy
    the whole list. Tensors stay shared, whether workers are forked or spawned.
    """

    def __init__(self, strings: Iterable[str]) -> None:
        data, ends = bytearray(b"\0"), array("q", [1])  # torch cannot wrap an empty buffer
        for string in strings:
            data += string.encode("utf-8", "surrogatepass")
            ends.append(len(data))
        self._data = torch.frombuffer(data, dtype=torch.uint8)
        self._ends = torch.frombuffer(ends, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int | np.integer) -> str:
        ends = self._ends.numpy()
        return str(self._data.numpy()[ends[index] : ends[index + 1]].data, "utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return self._at(range(len(self)))

    def take(self, indices: Iterable[int]) -> "Strings":
        return Strings(self._at(indices))

    def digest(self) -> str:
        """Blind to a prefix that all share, so that data is the same wherever its folder lies."""
        ends = zip(min(self, default=""), max(self, default=""), strict=False)
        shared, content = len(list(takewhile(lambda pair: pair[0] == pair[1], ends))), hashlib.sha256()
        for string in self:
            content.update(f"{string[shared:]}\0".encode("utf-8", "surrogatepass"))
        return content.hexdigest()[:16]

    def _at(self, indices: Iterable[int]) -> Iterator[str]:
        data, ends = self._data.numpy().data, self._ends.numpy().data
        return (str(data[ends[index] : ends[index + 1]], "utf-8", "surrogatepass") for index in indices)
