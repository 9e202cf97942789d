"""What a training measures: each step's figures, and the loss and accuracy on held-out records."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import StepRecord
from deciderflow.core.params.training import TrainParams
from deciderflow.data.records import Record
from deciderflow.models.examples import ExampleWriter, decision_target
from deciderflow.stats.probabilities import Logits, log_probabilities
from deciderflow.stats.temperature import Likelihood
from deciderflow.training.learner import Learner

STEPS_BETWEEN_FETCHES = 10
RECORDS_NAMED = 12


@dataclass(frozen=True)
class _Pending:
    step: int
    rate_share: float
    records: Sequence[Record]
    values: Tensor


class StepMetrics:
    def __init__(self, params: TrainParams, steps_per_epoch: int, *, has_head: bool, in_float16: bool) -> None:
        self._params = params
        self._steps_per_epoch = steps_per_epoch
        self._has_head = has_head
        self._in_float16 = in_float16
        self._pending: list[_Pending] = []
        self._started = 0.0

    @property
    def due(self) -> bool:
        return self._pending[0].values.is_cpu or len(self._pending) >= STEPS_BETWEEN_FETCHES

    def start(self) -> None:
        if not self._pending:
            self._started = time.monotonic()

    def add(self, step: int, rate_share: float, records: Sequence[Record], values: Tensor) -> None:
        self._pending.append(_Pending(step, rate_share, records, values))

    def collect(self) -> tuple[list[StepRecord], float]:
        """The steps since the last call, and the seconds that they took."""
        pending, self._pending = self._pending, []
        values = torch.stack([each.values for each in pending]).tolist()
        seconds = time.monotonic() - self._started
        speed = sum(len(each.records) for each in pending) / seconds
        records = []
        for each, (loss, accuracy, norm, overflows) in zip(pending, values, strict=True):
            if not math.isfinite(loss + norm):
                raise UserError(self._not_finite(each))
            records.append(
                StepRecord(
                    step=each.step,
                    epoch=each.step / self._steps_per_epoch,
                    loss=loss,
                    accuracy=accuracy,
                    gradient_norm=norm,
                    lr=self._params.lr * each.rate_share,
                    head_lr=self._params.head_lr * each.rate_share if self._has_head else None,
                    records_per_second=speed,
                    overflows=round(overflows),
                )
            )
        return records, seconds

    def _not_finite(self, step: _Pending) -> str:
        places = [f"{record.source}:{record.line}" for record in step.records]
        more = f" and {len(places) - RECORDS_NAMED} more" if len(places) > RECORDS_NAMED else ""
        cause = (
            "No update has been made yet, so the base model's weights are damaged or overflow this precision"
            if step.step == 1
            else f"The learning rate ({self._params.lr * step.rate_share:.3g}) is likely too high: lower train.lr"
        )
        if self._in_float16:
            cause = "It overflows float16 at every loss scale. Set hardware.precision: float32 and run again to resume"
        return (
            f"The loss or its gradient is not finite at step {step.step}, on {', '.join(places[:RECORDS_NAMED])}"
            f"{more}. {cause}."
        )


RECORDS_AT_ONCE = 512
TEMPERATURES = (0.25, 4)


@dataclass(frozen=True)
class Score:
    loss: float
    calibrated_loss: float
    accuracy: float
    parts: dict[str, tuple[float, ...]]  # of each of the two losses, by its name: what each record adds to it


def score_records(learner: Learner, writer: ExampleWriter, records: Sequence[Record]) -> Score:
    """An unknown case counts as wrong, and adds nothing to the loss."""
    scored = list(_scored(learner, writer, iter(records)))
    found = Likelihood(scored)
    owners = np.repeat(np.arange(len(records)), [len(record.decisions) for record in records])

    def parts(temperature: float) -> tuple[float, ...]:
        losses = [-(log_probabilities(logits, temperature) * target).sum() for logits, target in scored]
        return tuple((np.bincount(owners, losses, len(records)) / found.decisions).tolist())

    plain, calibrated = parts(1), parts(found.best_temperature(*TEMPERATURES))
    accuracy = found.right() / found.decisions
    return Score(sum(plain), sum(calibrated), accuracy, {"loss": plain, "calibrated_loss": calibrated})


def _scored(
    learner: Learner, writer: ExampleWriter, records: Iterator[Record]
) -> Iterator[tuple[Logits, Sequence[float]]]:
    while chunk := list(islice(records, RECORDS_AT_ONCE)):
        asked = [(each, writer.rows(record.state, each.question)) for record in chunk for each in record.decisions]
        row_logits = iter(learner.score([row for _, rows in asked for row in rows])[0])
        for decision, rows in asked:
            yield np.array([next(row_logits).tolist() for _ in rows]), decision_target(decision)
