"""The optimizer and its parameter groups."""

from typing import Any

import torch
from torch.optim import Optimizer

from deciderflow.core.params.train import TrainParams
from deciderflow.models.network import Network


def make_optimizer(network: Network, params: TrainParams) -> Optimizer:
    body = [parameter for parameter in network.body.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"name": "matrices", "params": [each for each in body if each.ndim > 1], "weight_decay": params.weight_decay},
        {"name": "norms and biases", "params": [each for each in body if each.ndim <= 1]},
        {"name": "label rows", "params": network.head_parameters(), "lr": params.head_lr},
    ]
    groups = [{**group, "peak": group.get("lr", params.lr)} for group in groups if group["params"]]
    shared: dict[str, Any] = {"lr": params.lr, "weight_decay": 0.0, "fused": True}
    if params.optimizer == "sgd":
        # The fused kernel would keep the momentum of a first step that loss scaling skips.
        return torch.optim.SGD(groups, momentum=params.momentum, **shared | {"fused": False})
    kind = torch.optim.AdamW if params.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=(params.momentum, params.beta2), **shared)


def describe_optimizer(optimizer: Optimizer, params: TrainParams) -> str:
    settings = f"momentum {params.momentum}" if params.optimizer == "sgd" else f"betas {params.momentum, params.beta2}"
    clipping = f"gradients clipped at {params.clip_norm:g}" if params.clip_norm else "no clipping"
    groups = [
        f"  {group['name']}: {sum(each.numel() for each in group['params']):,} weights, "
        f"peak rate {group['peak']:g}, weight decay {group['weight_decay']:g}"
        for group in optimizer.param_groups
    ]
    return "\n".join([f"{type(optimizer).__name__}, {settings}, {clipping}, {params.schedule} schedule", *groups])
