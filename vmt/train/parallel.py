"""A team of processes: DDP, FSDP2 and tensor parallelism, on one device mesh."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from vmt.base import world
from vmt.base.errors import require
from vmt.data.batches import Batch, rows_of
from vmt.passes.sharding import shard_blocks, split_layers
from vmt.train.settings import Settings
from vmt.train.team import Team, repeated


class _Root(nn.Module):
    """DDP and FSDP2 act around a module's forward pass, where objectives call any of a model's methods."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward[T](self, function: Callable[[], T]) -> T:
        return function()


class DistributedTeam(Team):
    def __init__(self, settings: Settings, device: torch.device) -> None:
        world.join(device.type)
        shape = world.size() // settings.tensor_parallel, settings.tensor_parallel
        self.mesh = init_device_mesh(device.type, shape, mesh_dim_names=("data", "tensor"))
        self.group, self.device = self.mesh.get_group("data"), device
        self.share = self.mesh.get_local_rank("data"), shape[0]
        self.sharded = settings.parallel == "fsdp" or shape[1] > 1  # DDP does not take split layers

    def arrange(self, model: nn.Module, rewrite: Callable[[], None], stand_in: Batch) -> None:
        self.stand_in = stand_in
        self.root: nn.Module = _Root(model)
        if self.mesh["tensor"].size() > 1:
            split_layers(model, self.mesh["tensor"])
        rewrite()
        if self.share[1] > 1 and self.sharded:
            shard_blocks(self.root, self.mesh["data"])
        elif self.share[1] > 1:
            self.root = DistributedDataParallel(self.root, process_group=self.group, find_unused_parameters=True)

    def begin(self, batch: Batch, parts: int) -> Batch:
        """Every process must make the same calls, even one whose samples could not be read."""
        counts = torch.zeros(self.share[1], dtype=torch.long)
        counts[self.share[0]] = rows_of(batch) if batch else 0
        self.counts, self.idle = self.total(counts).tolist(), not batch
        self.micro_batches = min([parts, *filter(None, self.counts)])
        self.stand_in = batch or self.stand_in
        if batch or not any(self.counts):
            return batch
        require(self.stand_in, "the first training samples cannot be read")
        return repeated(self.stand_in, self.micro_batches)

    def split(self, batch: Batch, rows: int) -> list[Batch]:
        columns = (tensor.tensor_split(self.micro_batches) for tensor in batch.values())
        return [dict(zip(batch, part, strict=True)) for part in zip(*columns, strict=True)]

    def run[T](self, function: Callable[[], T], last: bool = True) -> T:
        with self.root.no_sync() if isinstance(self.root, DistributedDataParallel) and not last else nullcontext():
            return self.root(function)

    def total(self, value: Any) -> Any:
        summed = torch.as_tensor(value).clone()
        dist.all_reduce(summed, group=self.group)
        return summed

    def whole_batch(self, rows: Tensor) -> Tensor:
        mine, parts = self.share
        rows = rows[: self.counts[mine]]
        padded = F.pad(rows.detach(), (0, 0) * (rows.ndim - 1) + (0, max(self.counts) - len(rows))).contiguous()
        gathered = [torch.empty_like(padded) for _ in range(parts)]
        dist.all_gather(gathered, padded, group=self.group)
        pieces = [piece[:count] for piece, count in zip(gathered, self.counts, strict=True)]
        if rows.requires_grad:  # gradients are averaged over processes, and only this one has these rows'
            pieces[mine] = rows.detach() + parts * (rows - rows.detach())
        return torch.cat(pieces)

    def collect[T](self, items: Iterable[T]) -> list[T]:
        found = [item for each in world.from_all(list(items)) for item in each]
        require(found, "the validation data cannot be read")
        return found

    def anyone(self, *flags: bool) -> list[bool]:
        raised = torch.tensor(flags, dtype=torch.long)
        dist.all_reduce(raised)
        return raised.bool().tolist()

    def own(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to_local() if isinstance(tensor, DTensor) else tensor.detach()  # type: ignore[attr-defined]

    def spread(self, own: Tensor, like: Tensor) -> Tensor:
        if not isinstance(like, DTensor):
            return own
        return DTensor.from_local(own, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())

    def whole(self, own: Tensor, like: Tensor) -> Tensor:
        spread = self.spread(own, like)
        return spread.full_tensor() if isinstance(spread, DTensor) else own

    def part(self, whole: Tensor, like: Tensor) -> Tensor:
        if not isinstance(like, DTensor):
            return whole
        return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None).to_local()

    def norm(self, own: list[Tensor], like: list[Tensor]) -> Tensor:
        if not self.sharded:
            return super().norm(own, like)
        norms = torch._foreach_norm([each if each.numel() else each.new_zeros(1) for each in own])
        weights = [(_pieces(each) / world.size()) ** 0.5 for each in like]  # each copy of a piece counts in part
        squares = torch.stack(torch._foreach_mul(norms, weights)).square().sum()
        dist.all_reduce(squares)
        return squares.sqrt()


def _pieces(tensor: Tensor) -> int:
    if not isinstance(tensor, DTensor):
        return 1
    return math.prod(
        size for size, how in zip(tensor.device_mesh.shape, tensor.placements, strict=True) if not how.is_replicate()
    )
