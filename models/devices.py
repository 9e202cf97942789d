"""Devices, and the precision that each computes in."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from deciderflow.core.errors import UserError


def best_device(asked: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [name for name, found in present.items() if found]
    if asked != "auto" and asked.partition(":")[0] not in usable:
        raise UserError(f"This machine has no device `{asked}`. Use `auto`, or one of: {', '.join(usable)}.")
    return torch.device(usable[0] if asked == "auto" else asked)


def serving_dtype(device: torch.device) -> torch.dtype:
    """The type that decider-ai serves in there."""
    return {"cuda": torch.bfloat16, "mps": torch.float16}.get(device.type, torch.float32)


def to_device(values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    # A plain copy to a GPU waits for its queue to drain.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
