"""The devices at hand."""

import platform
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil
import torch

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.planning.units import gib

# Sustained in training, and rough.
CPU_CORE_FLOPS, MPS_FLOPS, RENTED_FLOPS = 50e9, 2e12, 100e12
MULTIPROCESSOR_FLOPS = {7: 0.4e12, 8: 0.8e12, 9: 2.5e12}  # by CUDA capability, in 16 bits
USABLE = 0.9  # of the memory; the rest absorbs the estimate's error
NVIDIA_VENDOR = "0x10de"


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
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        return Machine(kind="cuda", devices=devices, free_memory=free, fast_kernels=_has_fast_kernels())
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
    return Machine(kind="cpu", devices=[cpu], free_memory=min(host.available, total))


def rented_machine(gpu_memory: int, gpus: int) -> Machine:
    """Cards that have bfloat16, with the packages that are installed here."""
    card = Device(name="the GPU to rent", memory=gpu_memory, capability=(8, 0), flops=RENTED_FLOPS)
    return Machine(
        kind="cuda", devices=[card] * gpus, free_memory=gpu_memory, fast_kernels=_has_fast_kernels(), rented=True
    )


def _has_fast_kernels() -> bool:
    return find_spec("fla") is not None


def why_no_cuda(pci: Path = Path("/sys/bus/pci/devices")) -> str:
    driver = shutil.which("nvidia-smi") is not None
    if not driver and not any(vendor.read_text().strip() == NVIDIA_VENDOR for vendor in pci.glob("*/vendor")):
        return "this machine has no NVIDIA card"
    if not driver:
        return "the NVIDIA card has no driver: install it, or start the container with `--gpus all`"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build: install a CUDA build"
    return f"the driver shows torch no card: check CUDA_VISIBLE_DEVICES, and that it supports CUDA {torch.version.cuda}"


def _gpu(index: int) -> Device:
    card = torch.cuda.get_device_properties(index)
    flops = card.multi_processor_count * MULTIPROCESSOR_FLOPS[min(max(card.major, 7), 9)]
    return Device(name=card.name, memory=card.total_memory, capability=(card.major, card.minor), flops=flops)


def _container_limit() -> int | None:
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return int(text) if text.isdigit() else None
