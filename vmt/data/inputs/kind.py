"""Kinds of input that come in files. Each knows its files, how to decode one, and how to batch several."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from vmt.base.errors import UnreadableFile
from vmt.base.files import PathLike
from vmt.data.io.walk import files_below

INPUTS: dict[str, type["InputKind"]] = {}


class InputKind:
    """A subclass that states its `name` can be listed in a card's `other_inputs`, whose settings it is made with."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    key: ClassVar[str] = "inputs"
    """Its name in a training batch."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            INPUTS[cls.name] = cls

    def read(self, item: Any, quick: bool = False) -> Any:
        """One sample, or `UnreadableFile` is raised. `quick` allows a faster way that is not exact."""
        raise NotImplementedError

    def stack(self, samples: list[Any]) -> Tensor:
        """A batch, in a form that is cheap to pass between processes and to a device."""
        return torch.stack(samples)

    def normalize(self, stacked: Tensor) -> Tensor:
        """The model's input, on the same device."""
        return stacked

    def files_in(self, folder: PathLike) -> Iterator[str]:
        return (path for path in files_below(folder) if path.lower().endswith(self.suffixes))

    def each(self, given: Any) -> Iterable[Any]:
        """The items that a caller's argument stands for: a file, a folder, or a list of files and folders."""
        for item in [given] if isinstance(given, str | os.PathLike) else given:
            yield from self.files_in(item) if isinstance(item, str | os.PathLike) and os.path.isdir(item) else [item]

    def name_of(self, item: Any) -> str:
        return str(item)

    def try_to_read(self, item: Any, quick: bool) -> Any:
        """The sample, or the `UnreadableFile` that says why there is none."""
        try:
            return self.read(item, quick)
        except UnreadableFile as error:
            return error.with_traceback(None)
