"""The learning rate of each step, as a share of its peak."""

import math

import torch
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR
from transformers import get_scheduler

from deciderflow.core.params.training import TrainParams


def rate_shares(params: TrainParams, steps_per_epoch: int, total_steps: int) -> list[float]:
    """Worked out ahead, on an optimizer of no weights, so that a checkpoint needs no scheduler's state."""
    idle = torch.optim.SGD([torch.zeros(0)], lr=1.0)
    if params.schedule == "one_cycle":
        return _rates(OneCycleLR(idle, 1.0, total_steps, cycle_momentum=False), total_steps)
    warmup = round(params.warmup_share * total_steps) if params.warmup_steps is None else params.warmup_steps
    if params.schedule in ("step", "exponential"):
        # torch's StepLR counts whole steps, and `decay_epochs` may end inside one.
        decays = (step / steps_per_epoch / params.decay_epochs for step in range(total_steps))
        powers = (math.floor(round(decay, 9)) if params.schedule == "step" else decay for decay in decays)
        shares = [params.decay_factor**power for power in powers]
    else:
        name = params.schedule if params.schedule in ("linear", "cosine") else "constant"
        shares = _rates(get_scheduler(name, idle, warmup, total_steps), total_steps)
    # transformers' warm-up begins at a rate of zero, which wastes a step.
    return [(step + 1) / warmup if step < warmup else share for step, share in enumerate(shares)]


def _rates(scheduler: LRScheduler, steps: int) -> list[float]:
    rates = []
    for _ in range(steps):
        rates.append(float(scheduler.get_last_lr()[0]))
        scheduler.optimizer.step()
        scheduler.step()
    return rates
