"""How much of a batch to compute at once."""

import copy
import math

import psutil
import torch
from torch import Tensor

from vmt.base.errors import require
from vmt.base.hardware import memory_of
from vmt.data.batches import Batch, rows_of, split_batch
from vmt.models.base import Model
from vmt.passes.checkpointing import checkpoint_blocks
from vmt.passes.rewrite import twin
from vmt.train.objective import Objective

# Fixed rather than read from what is free, as the parts' size changes rounding, and so a resumed run.
_HOST_BUDGET = 2 << 30
_DEVICE_SHARE = 0.5


def check_room(model: Model, training: bool) -> None:
    """A system that overcommits kills a process that outgrows it, without a word. So what cannot fit is refused."""
    needed = sum(each.numel() * (16 if training and each.requires_grad else 4) for each in model.parameters())
    present, what = psutil.virtual_memory().total, "the weights" + " and their optimizer" * training
    sizes = f"take {needed / 1e9:,.1f} GB, and this machine has {present / 1e9:,.1f} GB"
    require(needed < present, f"out of memory: {what} {sizes}; use a smaller model")


def saved_bytes(objective: Objective, batch: Batch) -> int:
    """What a forward pass holds for its backward pass."""
    held: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        held[tensor.untyped_storage().data_ptr()] = tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: _), objective.model.autocast():
        objective.loss(batch)
    total = sum(tensor.untyped_storage().nbytes() for tensor in held.values())
    held.clear()
    return total


def micro_batches_needed(objective: Objective, sample: Batch, batch_size: int, checkpointing: bool = False) -> int:
    """The fewest equal parts of a batch whose activations fit, judged from a few of its samples."""
    if not sample or rows_of(sample) < 2:
        return 1
    if checkpointing:
        objective = copy.copy(objective)
        objective.model = twin(objective.model).requires_grad_()
        checkpoint_blocks(objective.model)
    half = split_batch(sample, rows_of(sample) // 2)[0]
    each = (saved_bytes(objective, sample) - saved_bytes(objective, half)) / (rows_of(sample) - rows_of(half))
    budget = float(_HOST_BUDGET)
    if memory := memory_of(objective.model.device):
        state = 24 * sum(parameter.numel() for parameter in objective.model.parameters())
        budget = max(_DEVICE_SHARE * (memory - state), 1)
    return max(1, math.ceil(batch_size * each / budget))
