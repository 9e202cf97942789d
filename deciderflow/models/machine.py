"""The devices at hand, and the precision that they train in."""

import platform
import timeit
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil
import torch

from deciderflow.core.console import gib
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.findings import Finding, error, refuse_errors
from deciderflow.core.formats.training import Precision
from deciderflow.core.params.training import LACKED_PRECISIONS, HardwareParams
from deciderflow.models.cuda import why_no_cuda, why_no_fast_kernels, why_unsupported

LEAST_GAIN = 1.5  # on bare products, which are only part of a step
LEAST_WEIGHTS = 10_000_000  # a smaller model's time is not in its products
# Sustained in training, and rough.
CPU_CORE_FLOPS, MPS_FLOPS, RENTED_FLOPS = 50e9, 2e12, 100e12
MULTIPROCESSOR_FLOPS = {7: 0.4e12, 8: 0.8e12, 9: 2.5e12}  # by CUDA capability, in 16 bits
USABLE = 0.9  # of the memory; the rest absorbs the estimate's error


def has_bfloat16() -> bool:
    has = torch.cpu.get_capabilities().get
    return bool(has("avx512_bf16") or has("amx_bf16"))


@cache
def bfloat16_wins() -> bool:
    """Measured, since a virtual machine may name the instructions and not run them at speed."""
    return has_bfloat16() and _product_seconds(torch.float32) >= LEAST_GAIN * _product_seconds(torch.bfloat16)


def _product_seconds(dtype: torch.dtype) -> float:
    matrix = torch.ones(768, 768, dtype=dtype)
    return min(timeit.repeat(lambda: matrix @ matrix.T, number=1, repeat=8))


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
        fast = not why_no_fast_kernels(device.capability for device in devices)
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


def training_precision(hardware: HardwareParams, machine: Machine, weights: int) -> Precision:
    """Raises UserError for hardware settings that this machine cannot follow."""
    refuse_errors(_mismatches(hardware, machine))
    if hardware.precision != "auto":
        return hardware.precision
    if machine.kind == "cuda":
        return "bfloat16" if _cards_have_bfloat16(hardware, machine) else "float16"
    return "bfloat16" if machine.fast_bfloat16 and hardware.cpu_bfloat16 and weights >= LEAST_WEIGHTS else "float32"


def _cards_have_bfloat16(hardware: HardwareParams, machine: Machine) -> bool:
    return all((device.capability or (0, 0)) >= (8, 0) for device in machine.devices[: hardware.processes])


def _mismatches(hardware: HardwareParams, machine: Machine) -> Iterator[Finding]:
    name, count = machine.devices[0].name, len(machine.devices)
    if hardware.precision in LACKED_PRECISIONS.get(machine.kind, ()):
        yield error(f"hardware.precision: {name} cannot train in {hardware.precision}. Use `auto`.")
    elif (machine.kind, hardware.precision) == ("cuda", "bfloat16") and not _cards_have_bfloat16(hardware, machine):
        yield error(f"hardware.precision: {name} lacks bfloat16. Use `float16` or `auto`.")
    if machine.kind != "cpu" and hardware.processes > count:
        yield error(f"hardware.processes: {hardware.processes} processes need as many GPUs. Set it to {count}.")
