"""Where a saved decoder runs, and in which type."""

import logging

import torch

from deciderflow.core.planning.cpu import LEAST_WEIGHTS, bfloat16_wins
from deciderflow.core.planning.machine import USABLE
from deciderflow.models.devices import best_device, serving_dtype
from deciderflow.models.folder import ModelFolder

log = logging.getLogger(__name__)


def placement(folder: ModelFolder, asked: str) -> tuple[torch.device, torch.dtype]:
    device, config = best_device(asked), folder.architecture
    stored = config.get("dtype") or config.get("torch_dtype")
    weights = sum(each.stat().st_size for each in folder.path.glob("*.safetensors")) / (4 if stored == "float32" else 2)
    # Absent in a base, and in a model whose merging was never measured.
    loses = config.get("loses_in_bfloat16")
    if device.type == "cuda":
        room = USABLE * torch.cuda.get_device_properties(device).total_memory
        if 2 * weights > room:
            log.warning("The model does not fit the GPU in 16 bits, so it runs on the CPU.")
            return placement(folder, "cpu")
        if loses:
            return device, torch.float32 if 4 * weights <= room / 2 else torch.float16
    if device.type == "cpu" and loses is False and stored == "bfloat16" and weights >= LEAST_WEIGHTS:
        return device, torch.bfloat16 if bfloat16_wins() else torch.float32
    return device, serving_dtype(device)
