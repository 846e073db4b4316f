"""Who shares a training step. This is the team of one; `vmt.train.parallel` has the larger kind."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from vmt.data.batches import Batch, rows_of, split_batch


class Team:
    share = (0, 1)
    """Which part of each training batch is this process's, and of how many."""
    sharded = False
    """Whether each process holds only a part of the weights."""
    idle = False
    """Whether this step's batch is a stand-in, which must count for nothing."""

    def arrange(self, model: nn.Module, rewrite: Callable[[], None], stand_in: Batch) -> None:
        """Spread `model` over the team, with the passes in `rewrite` applied at their place in the order."""
        rewrite()

    def begin(self, batch: Batch, parts: int) -> Batch:
        """What to compute this step: `{}` only if nobody has any samples."""
        return batch

    def split(self, batch: Batch, rows: int) -> list[Batch]:
        return split_batch(batch, rows)

    def run[T](self, function: Callable[[], T], last: bool = True) -> T:
        """Call what uses the model's weights. `last` marks the step's last call that has a backward pass."""
        return function()

    def total(self, value: Any) -> Any:
        """The sum over the parts of the batch."""
        return value

    def whole_batch(self, rows: Tensor) -> Tensor:
        """Everyone's rows, for a loss that each computes whole."""
        return rows

    def collect[T](self, items: Iterable[T]) -> list[T]:
        """Everyone's results of evaluation."""
        return list(items)

    def anyone(self, *flags: bool) -> list[bool]:
        return list(flags)

    def own(self, tensor: Tensor) -> Tensor:
        """The values of a weight or gradient that this process holds, sharing their memory."""
        return tensor.detach()

    def spread(self, own: Tensor, like: Tensor) -> Tensor:
        """The inverse of `own`, for a tensor that is laid out like a weight."""
        return own

    def whole(self, own: Tensor, like: Tensor) -> Tensor:
        return own

    def part(self, whole: Tensor, like: Tensor) -> Tensor:
        """The inverse of `whole`."""
        return whole

    def norm(self, own: list[Tensor], like: list[Tensor]) -> Tensor:
        return torch.nn.utils.get_total_norm(own)  # it chooses foreach kernels where the device has them; MPS has none


def repeated(batch: Batch, rows: int) -> Batch:
    return {name: tensor[torch.arange(rows) % rows_of(batch)] for name, tensor in batch.items()}
