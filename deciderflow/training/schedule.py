"""Each step's records and learning rate. Both follow from the seed and the step, so a resumed run needs no cursor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR
from transformers import get_scheduler

from deciderflow.core.params.sections import TrainParams
from deciderflow.data.records import Record, random_subset
from deciderflow.models.examples import ExampleWriter

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class StepRecords:
    records: list[Record]
    seed: str  # of the step's options and layouts


class StepOrder:
    def __init__(self, records: Sequence[Record], writer: ExampleWriter, params: TrainParams) -> None:
        self._records = records
        self._params = params
        self.chosen = random_subset(len(records), params.max_records, params.seed)
        if params.batch_tokens:
            self._sizes = np.array([_plain_tokens(records[index], writer) for index in self.chosen])
        else:
            self._sizes = np.ones(len(self.chosen), dtype=np.int64)
        self._step_size = (params.batch_tokens or params.batch_size) * params.accumulation
        # A record over the budget counts as one full step, so that no step comes out empty.
        self._sizes = np.minimum(self._sizes, self._step_size)
        self.steps_per_epoch = math.ceil(self._sizes.sum() / self._step_size)
        self.total_steps = math.ceil(round(params.epochs * self.steps_per_epoch, 6))
        self._epoch = -1
        self._batches: list[Indices] = []

    def __getitem__(self, step: int) -> StepRecords:
        """Steps count from 0."""
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch and not self._params.resample_every_epoch:
            place = int(np.random.default_rng([self._params.seed, epoch]).permutation(self.steps_per_epoch)[place])
            epoch = 0
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._cut_epoch(epoch)
        records = [self._records[index] for index in self._batches[place]]
        return StepRecords(records, f"{self._params.seed} {epoch} {place}")

    def _cut_epoch(self, epoch: int) -> list[Indices]:
        order = np.random.default_rng([self._params.seed, epoch]).permutation(len(self.chosen))
        marks = np.arange(1, self.steps_per_epoch) * self._step_size
        return np.split(self.chosen[order], np.searchsorted(self._sizes[order].cumsum(), marks, side="right"))


def _plain_tokens(record: Record, writer: ExampleWriter) -> int:
    return sum(len(row.tokens) for decision in record.decisions for row in writer.rows(record.state, decision.question))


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
