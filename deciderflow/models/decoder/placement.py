"""Where a saved decoder runs, and in which type."""

import logging
from typing import NamedTuple

import torch

from deciderflow.models.devices import best_device, serving_dtype
from deciderflow.models.folder import ModelFolder
from deciderflow.models.machine import LEAST_WEIGHTS, USABLE, bfloat16_wins

log = logging.getLogger(__name__)


class Placement(NamedTuple):
    device: torch.device
    weights: torch.dtype  # what they are rounded to
    arithmetic: torch.dtype


def placement(folder: ModelFolder, asked: str, certified: str | None) -> Placement:
    """`certified` is the precision that the model's thresholds were made in, if it has any.

    Such a model keeps the weights that were tested. Where the device is slow in their type it computes with them in
    float32, which holds them exactly and only rounds less.
    """
    device, config = best_device(asked), folder.architecture
    stored = config.get("dtype") or config.get("torch_dtype")
    count = sum(file.stat().st_size for file in folder.path.glob("*.safetensors")) / (4 if stored == "float32" else 2)
    room = USABLE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else float("inf")
    # Absent in a base, and in a model whose merging was never measured.
    loses = config.get("loses_in_bfloat16")
    if certified:
        weights = getattr(torch, certified)
    elif device.type == "cuda" and loses:
        weights = torch.float32 if 4 * count <= room / 2 else torch.float16
    elif device.type == "cpu" and loses is False and stored == "bfloat16" and _is_fast(device, torch.bfloat16, count):
        weights = torch.bfloat16
    else:
        weights = serving_dtype(device)
    arithmetic = weights if _is_fast(device, weights, count) else torch.float32
    if arithmetic.itemsize * count > room:
        log.warning("The model does not fit the GPU in %d bits, so it runs on the CPU.", 8 * arithmetic.itemsize)
        return placement(folder, "cpu", certified)
    return Placement(device, weights, arithmetic)


def _is_fast(device: torch.device, dtype: torch.dtype, weights: float) -> bool:
    if device.type == "cpu":
        return dtype == torch.bfloat16 and weights >= LEAST_WEIGHTS and bfloat16_wins()
    return dtype in (torch.float16, serving_dtype(device))
