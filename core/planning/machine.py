"""The devices at hand."""

import platform
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil
import torch

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.planning.cpu import bfloat16_wins
from deciderflow.core.planning.cuda import why_no_cuda, why_no_fast_kernels, why_unsupported
from deciderflow.core.planning.units import gib

# Sustained in training, and rough.
CPU_CORE_FLOPS, MPS_FLOPS, RENTED_FLOPS = 50e9, 2e12, 100e12
MULTIPROCESSOR_FLOPS = {7: 0.4e12, 8: 0.8e12, 9: 2.5e12}  # by CUDA capability, in 16 bits
USABLE = 0.9  # of the memory; the rest absorbs the estimate's error


class Device(Frozen):
    name: str
    memory: int
    capability: tuple[int, int] | None = None  # CUDA's
    flops: float


class Machine(Frozen):
    kind: Literal["cuda", "mps", "cpu"]
    devices: list[Device]
    free_memory: int  # of the first device
    fast_kernels: bool = False  # for recurrent layers
    fast_bfloat16: bool = False  # of a CPU
    rented: bool = False  # not this one

    def describe(self) -> list[str]:
        return [
            f"Device {index}: {device.name}, {gib(device.memory)}"
            + (", capability {}.{}".format(*device.capability) if device.capability else "")
            for index, device in enumerate(self.devices)
        ]


def detect_machine(asked: str) -> Machine:
    if asked in ("auto", "cuda") and torch.cuda.is_available():
        devices = [_gpu(index) for index in range(torch.cuda.device_count())]
        if why := why_unsupported(devices[0].name, devices[0].capability or (0, 0)):
            raise UserError(f"hardware.device: {why}. Or set it to `cpu`.")
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        fast = not why_no_fast_kernels(each.capability for each in devices)
        return Machine(kind="cuda", devices=devices, free_memory=free, fast_kernels=fast)
    if asked in ("auto", "mps") and torch.backends.mps.is_available():
        memory = torch.mps.recommended_max_memory()
        return Machine(
            kind="mps", devices=[Device(name="Apple GPU", memory=memory, flops=MPS_FLOPS)], free_memory=memory
        )
    if asked == "cuda":
        raise UserError(f"hardware.device is `cuda`, but {why_no_cuda()}. Or set it to `auto`.")
    if asked == "mps":
        raise UserError("hardware.device is `mps`, which needs macOS on Apple silicon. Set it to `auto`.")
    threads, host = torch.get_num_threads(), psutil.virtual_memory()
    total = min(host.total, _container_limit() or host.total)
    name = f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
    cpu = Device(name=name, memory=total, flops=threads * CPU_CORE_FLOPS)
    return Machine(kind="cpu", devices=[cpu], free_memory=min(host.available, total), fast_bfloat16=bfloat16_wins())


def rented_machine(gpu_memory: int, gpus: int) -> Machine:
    """Cards that have bfloat16, with the packages that are installed here."""
    card = Device(name="the GPU to rent", memory=gpu_memory, capability=(8, 0), flops=RENTED_FLOPS)
    return Machine(
        kind="cuda", devices=[card] * gpus, free_memory=gpu_memory, fast_kernels=bool(find_spec("fla")), rented=True
    )


def _gpu(index: int) -> Device:
    card = torch.cuda.get_device_properties(index)
    flops = card.multi_processor_count * MULTIPROCESSOR_FLOPS[min(max(card.major, 7), 9)]
    return Device(name=card.name, memory=card.total_memory, capability=(card.major, card.minor), flops=flops)


def _container_limit() -> int | None:
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return int(text) if text.isdigit() else None
