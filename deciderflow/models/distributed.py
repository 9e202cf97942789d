"""The processes that train together. A group of one does no communication."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

Item = TypeVar("Item")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1
    sharded: bool = False
    host_group: Any = None  # for agreeing on the CPU, which leaves the GPUs' queues running

    @classmethod
    def join(cls, device: str, *, sharded: bool) -> "ProcessGroup":
        """In a process that torchrun started."""
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=device == "cpu", mixed_precision="no")
        place = accelerator.device if device == "cuda" else torch.device("cpu")
        host_group = distributed.new_group(backend="gloo")
        return cls(place, accelerator.process_index, accelerator.num_processes, sharded, host_group)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def prepare(self, network: nn.Module, layers: nn.ModuleList) -> nn.Module:
        """Move the network to its device, and return the module whose backward pass averages the gradients."""
        if self.sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            # Straight from torch, since accelerate shards on GPUs alone, where few of our tests can run.
            mesh = init_device_mesh(self.device.type, (self.size,))
            for module in (*layers, network):
                fully_shard(module, mesh=mesh, reshard_after_forward=True)
            return network
        network.to(self.device)
        if self.size == 1:
            return network
        # Processes differ in their number of passes, so a pass must not wait for the others' buffers.
        return DistributedDataParallel(network, find_unused_parameters=True, forward_sync_buffers=False)

    def accumulating(self, module: nn.Module) -> AbstractContextManager[Any]:
        """Gradients stay in this process. Sharded ones cannot, since they would take the whole model's memory."""
        return module.no_sync() if isinstance(module, DistributedDataParallel) else nullcontext()

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def most(self, *values: int) -> list[int]:
        agreed = torch.tensor(values)
        if self.size > 1:
            distributed.all_reduce(agreed, distributed.ReduceOp.MAX, self.host_group)
        return agreed.tolist()

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, item: Item) -> list[Item]:
        items = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item, self.host_group)
        return items

    def from_leader(self, item: Item | None) -> Item:
        """Machines need share no disk: the leader reads and the others are told."""
        items: list[Any] = [item]
        if self.size > 1:
            distributed.broadcast_object_list(items, 0, self.host_group)
        told: Item = items[0]
        return told


def whole(tensor: Any) -> Tensor:
    """A tensor with its shards put together. Every process must ask."""
    joined: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return joined.detach()


def placed_like(tensor: Tensor, model: Any) -> Tensor:
    """`tensor` on the device of `model`, and sharded as it is."""
    if not hasattr(model, "full_tensor"):
        return tensor.to(model.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.clone(), model.device_mesh, model.placements, src_data_rank=None)
