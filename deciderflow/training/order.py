"""Which records each step trains on: a function of the seed and the step alone, so a resumed run needs no cursor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.params.training import TrainParams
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
