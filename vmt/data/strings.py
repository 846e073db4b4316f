"""A long list of strings that worker processes can share."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np


class Strings:
    """Held in two arrays rather than as objects.

    Reading a Python object writes its reference count, so each forked worker would come to copy
    the whole list. Arrays stay shared.
    """

    def __init__(self, strings: Iterable[str]) -> None:
        data, ends = bytearray(), array("q", [0])
        for string in strings:
            data += string.encode("utf-8", "surrogatepass")
            ends.append(len(data))
        self._data, self._ends = np.frombuffer(data, np.uint8), np.frombuffer(ends, np.int64)

    @cached_property
    def _tensors(self) -> list[Any]:
        import torch

        return [torch.tensor(self._data), torch.tensor(self._ends)]

    def __getstate__(self) -> list[Any]:
        """torch hands tensors to spawned workers in shared memory."""
        return self._tensors

    def __setstate__(self, tensors: list[Any]) -> None:
        self._data, self._ends = (each.numpy() for each in tensors)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int | np.integer) -> str:
        return str(self._data[self._ends[index] : self._ends[index + 1]].data, "utf-8", "surrogatepass")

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
        data, ends = self._data.data, self._ends.data
        return (str(data[ends[index] : ends[index + 1]], "utf-8", "surrogatepass") for index in indices)
