"""Copying a model, and replacing its modules."""

import copy
from collections.abc import Callable

from torch import nn

from vmt.nn.foreign import Foreign


def twin[M: nn.Module](model: M) -> M:
    """A copy whose modules can be replaced. It shares the tensors, so a pass must not write to them."""
    shared = {id(each): nn.Parameter(each.data, requires_grad=False) for each in model.parameters()}
    return copy.deepcopy(model, shared)


def replace_modules(root: nn.Module, replacement: Callable[[nn.Module], nn.Module | None]) -> None:
    """Offer each module below `root`, outermost first. None leaves it in place and looks inside.

    Another library's network stays whole, as its code may read a layer's weight without calling the layer.
    """
    for name, child in () if isinstance(root, Foreign) else root.named_children():
        new = replacement(child)
        if new is None:
            replace_modules(child, replacement)
        else:
            setattr(root, name, new)
