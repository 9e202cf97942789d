"""Devices, and the precision that each computes in."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from deciderflow.core.errors import UserError
from deciderflow.models.cuda import why_unsupported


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
