"""Devices, the precision that each computes in, and float32 products at the full rate of a CPU.

torch gives those to MKL, which runs at half of oneDNN's rate on AMD's AVX-512 cores. Permitting bfloat16 inside
products sends them all to oneDNN. It takes that up only on AMX units, so on these cores the arithmetic stays float32.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from deciderflow.core.errors import UserError
from deciderflow.models.machine import why_unsupported

# Relative error. Float32 gives about 1e-7, and bfloat16 about 1e-3.
FLOAT32_ERROR = 1e-5


def _cuda_works() -> bool:
    return torch.cuda.is_available() and not why_unsupported("", torch.cuda.get_device_capability())


def best_device(asked: str = "auto") -> torch.device:
    present = {"cuda": _cuda_works(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [name for name, found in present.items() if found]
    if asked != "auto" and asked.partition(":")[0] not in usable:
        raise UserError(f"This machine has no device `{asked}`. Use `auto`, or one of: {', '.join(usable)}.")
    return torch.device(usable[0] if asked == "auto" else asked)


def serving_dtype(device: torch.device) -> torch.dtype:
    """The type that decider-ai serves in there, except on cards whose tensor cores lack it."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    return torch.float32 if device.type == "cpu" else torch.float16


def autocast(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, precision, enabled=precision != torch.float32)


def to_device(values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    # A plain copy to a GPU waits for its queue to drain.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextmanager
def _through_onednn() -> Iterator[None]:
    # Never left on: while it is, `torch.get_float32_matmul_precision` raises in the caller's own code.
    setting: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, setting.fp32_precision = setting.fp32_precision, "bf16"
    try:
        yield
    finally:
        setting.fp32_precision = before


def _onednn_keeps_float32() -> bool:
    """Tried, since a later oneDNN may round on more kinds of CPU."""
    matrix = torch.randn(256, 256, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    exact = matrix.double() @ matrix.double()
    with _through_onednn(), torch.autocast("cpu", enabled=False):
        return bool((matrix @ matrix - exact).norm() < FLOAT32_ERROR * exact.norm())


@cache
def onednn_suits() -> bool:
    has = torch.cpu.get_capabilities().get
    is_amd = has("sse4a")  # no Intel CPU has it
    return bool(is_amd and has("avx512_f") and not has("amx_tile")) and _onednn_keeps_float32()


def matmul_kernels(device: torch.device) -> AbstractContextManager[None]:
    if device.type == "cuda":
        # cuDNN's attention builds a plan for each new shape, and decider-ai found it wrong under a mask on Blackwell.
        return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    return _through_onednn() if device.type == "cpu" and onednn_suits() else nullcontext()
