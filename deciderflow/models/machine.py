"""The devices at hand, the precision that they train in, and how to mend a CUDA that does not work."""

import os
import platform
import re
import shutil
import subprocess
import sysconfig
import timeit
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil
import torch
from packaging.version import Version

from deciderflow.core.console import gib
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.findings import Finding, error, refuse_errors
from deciderflow.core.formats.training import Precision
from deciderflow.core.params.sections import LACKED_PRECISIONS, HardwareParams

LEAST_GAIN = 1.5  # on bare products, which are only part of a step
LEAST_WEIGHTS = 10_000_000  # a smaller model's time is not in its products
# Sustained in training, and rough.
CPU_CORE_FLOPS, MPS_FLOPS, RENTED_FLOPS = 50e9, 2e12, 100e12
MULTIPROCESSOR_FLOPS = {7: 0.4e12, 8: 0.8e12, 9: 2.5e12}  # by CUDA capability, in 16 bits
USABLE = 0.9  # of the memory; the rest absorbs the estimate's error
Capability = tuple[int, int]
NVIDIA_VENDOR = "0x10de"
LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
HOPPER = 9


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


def _reinstall(backend: str) -> str:
    torch_release = torch.__version__.partition("+")[0]
    return (
        f"`pip install uv && uv pip install --reinstall-package torch --torch-backend {backend} torch=={torch_release}`"
    )


def why_no_cuda(pci: Path = Path("/sys/bus/pci/devices")) -> str:
    tool = shutil.which("nvidia-smi")
    if not tool and not any(vendor.read_text().strip() == NVIDIA_VENDOR for vendor in pci.glob("*/vendor")):
        return "this machine has no NVIDIA card"
    if not tool:
        return "the NVIDIA card has no driver: run `sudo ubuntu-drivers install`, or start Docker with `--gpus all`"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build: run {_reinstall('auto')}"
    told = subprocess.run([tool, "--query-gpu=driver_version", "--format=csv,noheader"], capture_output=True, text=True)
    driver, least = re.match(r"\d+", told.stdout), LEAST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver and int(driver[0]) < least:
        return (
            f"the NVIDIA driver, {driver[0]}, is too old for torch's CUDA {torch.version.cuda}: "
            f"install driver {least} or later, or run {_reinstall('auto')}"
        )
    return "the driver shows torch no card: check CUDA_VISIBLE_DEVICES, and run `nvidia-smi`"


def why_unsupported(name: str, capability: Capability) -> str | None:
    """A binary runs on later cards of its own generation, and PTX on all later cards."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(form, (int(major), int(minor))) for form, major, minor in builds]
    if not built or any(card <= capability and (form == "compute" or card[0] == capability[0]) for form, card in built):
        return None
    backend = "cu126" if capability < min(card for _, card in built) else "auto"
    return "this torch has no kernels for {}, of capability {}.{}. Run {}".format(
        name, *capability, _reinstall(backend)
    )


def why_no_fast_kernels(capabilities: Iterable[Capability | None]) -> str | None:
    """For the linear-attention layers. Triton builds a C module for each kernel."""
    if not find_spec("fla"):
        return "Run `pip install flash-linear-attention`"
    if not find_spec("triton"):
        return "Run `pip install triton`"
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        return "Triton needs a C compiler: run `sudo apt install gcc`"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return f"Triton needs Python.h: run `sudo apt install python{sysconfig.get_python_version()}-dev`"
    on_hopper = any(card and card[0] == HOPPER for card in capabilities)
    if on_hopper and Version("3.4") <= Version(version("triton")) < Version("3.7.1") and not find_spec("tilelang"):
        return "On Hopper they need Triton 3.7.1 or later, or tilelang: run `pip install tilelang`"
    return None
