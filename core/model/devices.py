"""Devices, and the precision that each computes in."""

import ctypes
import platform

import torch
from numpy.typing import ArrayLike
from torch import Tensor


def best_device(asked: str = "auto") -> torch.device:
    if asked != "auto":
        return torch.device(asked)
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def serving_dtype(device: torch.device) -> torch.dtype:
    """The type that decider-ai serves in there."""
    return {"cuda": torch.bfloat16, "mps": torch.float16}.get(device.type, torch.float32)


def to_device(values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    # A plain copy to a GPU waits for its queue to drain.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def tune_runtime() -> None:
    # cuDNN's attention builds a plan for each new shape, and decider-ai found it wrong under a mask on Blackwell.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each large tensor back to the kernel, and the next step pays for every page again.
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 32 * 2**20)


def release_free_pages() -> None:
    """Hand back the heap's holes, which `tune_runtime` keeps and which pile up as the passes' shapes vary."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
