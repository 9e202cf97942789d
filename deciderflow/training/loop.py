"""The training loop: start, step, validate, save. It yields records, and knows nothing of where they go."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import StepRecord, ValidationRecord
from deciderflow.core.params.sections import TrainParams
from deciderflow.core.workspace import user_path
from deciderflow.data.records import Record
from deciderflow.models.network import Trainee
from deciderflow.training.checkpoints import Checkpoints, Progress, read_progress, read_snapshot
from deciderflow.training.learner import Learner
from deciderflow.training.schedule import StepOrder, rate_shares
from deciderflow.training.validation import ValidationState, score_records

log = logging.getLogger(__name__)
Events = Iterator[StepRecord | ValidationRecord]
STEPS_BETWEEN_FETCHES = 10
RECORDS_NAMED = 12


@dataclass(frozen=True)
class _Pending:
    step: int
    rate_share: float
    records: Sequence[Record]
    values: Tensor


class _StepMetrics:
    """Each step's figures. They are fetched from a GPU several at a time, since a fetch waits for its queue."""

    def __init__(self, params: TrainParams, steps_per_epoch: int, learner: Learner) -> None:
        self._params = params
        self._steps_per_epoch = steps_per_epoch
        self._has_head = bool(learner.network.head_parameters())
        self._in_float16 = learner.precision == torch.float16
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
        values = torch.stack([taken.values for taken in pending]).tolist()
        seconds = time.monotonic() - self._started
        speed = sum(len(taken.records) for taken in pending) / seconds
        records = []
        for taken, (loss, accuracy, norm, overflows) in zip(pending, values, strict=True):
            if not math.isfinite(loss + norm):
                raise UserError(self._not_finite(taken))
            records.append(
                StepRecord(
                    step=taken.step,
                    epoch=taken.step / self._steps_per_epoch,
                    loss=loss,
                    accuracy=accuracy,
                    gradient_norm=norm,
                    lr=self._params.lr * taken.rate_share,
                    head_lr=self._params.head_lr * taken.rate_share if self._has_head else None,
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


@dataclass
class Training:
    params: TrainParams
    learner: Learner
    trainee: Trainee
    order: StepOrder
    validation: Sequence[Record]
    test: Sequence[Record]  # empty unless `train.score_test`
    checkpoints: Checkpoints
    save_every: float  # seconds
    progress: Progress
    must_stop: Callable[[], bool] = lambda: False
    resumed_after: int = -1

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.order.total_steps or self.progress.standing.stopped is not None

    @cached_property
    def _rate_shares(self) -> list[float]:
        return rate_shares(self.params, self.order.steps_per_epoch, self.order.total_steps)

    def start(self, root: Path) -> Events:
        """Yields the history up to the starting point, a resumed run's too: a killed process may not have logged it."""
        group = self.learner.group
        if newest := group.from_leader(self.checkpoints.newest() if group.leads else None):
            log.info("Resuming after step %d of %d.", newest.step, self.order.total_steps)
            # What is saved from here on has today's format, whatever the checkpoint had.
            today = self.progress.model_dump(include={"format", "qlora"})
            self.progress, self.resumed_after = newest.model_copy(update=today), newest.step
            self.restore(newest.step)
            history: list[StepRecord | ValidationRecord] = [*newest.steps, *newest.validations]
            yield from sorted(history, key=lambda record: record.step)
            return
        if self.params.resume_from:
            self._continue_from(user_path(root, self.params.resume_from))
        elif self.order.total_steps:
            self.trainee.warm_start(self.learner, self.order.chosen)
        # The start is a checkpoint too, so that a training that only does harm ships nothing of it.
        yield from self._validate(ends_epoch=True)
        self._save()

    def run(self) -> Events:
        """Until the end, or until `must_stop`. Either way the newest checkpoint is the last step taken."""
        metrics = _StepMetrics(self.params, self.order.steps_per_epoch, self.learner)
        saved = time.monotonic()
        while not self.finished:
            self._step(metrics)
            step, every = self.progress.step, self.params.validate_every
            ends_epoch = step % self.order.steps_per_epoch == 0 or self.finished
            validates = ends_epoch or (every is not None and step % every == 0)
            stops, saves = self.learner.group.most(self.must_stop(), time.monotonic() - saved >= self.save_every)
            if metrics.due or validates or stops or saves:
                records, seconds = metrics.collect()
                self._update(steps=(*self.progress.steps, *records), seconds=self.progress.seconds + seconds)
                yield from records
            if validates:
                yield from self._validate(ends_epoch=ends_epoch)
            if ends_epoch or stops or saves or self.finished or self.progress.standing.best_step == step:
                self._save()
                saved = time.monotonic()
            if stops:
                return

    def restore(self, step: int) -> None:
        group = self.learner.group
        self.learner.restore(*group.from_leader(read_snapshot(self.checkpoints.path(step)) if group.leads else None))

    def _continue_from(self, folder: Path) -> None:
        """Take the checkpoint's weights, optimizer and place among the epochs. Validation starts afresh."""
        group = self.learner.group
        saved, (weights, state) = group.from_leader(
            (read_progress(folder), read_snapshot(folder)) if group.leads else None
        )
        shapes = {name: tensor.shape for name, tensor in self.learner.network.tuned_tensors().items()}
        if saved.base_revision != self.progress.base_revision or shapes != {n: t.shape for n, t in weights.items()}:
            raise UserError(
                f"train.resume_from: {folder} was trained with another model.base, method, lora_rank, label_rows or "
                "pooling_depth. Set them as they were then."
            )
        step = round(saved.epoch * self.order.steps_per_epoch)
        if step >= self.order.total_steps:
            raise UserError(
                f"train.resume_from: {folder} has trained {saved.epoch:g} epochs, and train.epochs counts those too. "
                f"Raise it above {saved.epoch:g}."
            )
        log.info("Continuing %s from epoch %g.", folder.name, saved.epoch)
        self.learner.restore(weights, state if saved.optimizer == self.params.optimizer else {})
        self._update(step=step, epoch=saved.epoch)

    def _step(self, metrics: _StepMetrics) -> None:
        step = self.progress.step
        metrics.start()
        # Seeded by the step, so that dropout is the same after a resume.
        torch.manual_seed(hash((self.params.seed, step, self.learner.group.rank)) % 2**63)
        share = self._rate_shares[step] * self.progress.standing.scale
        drawn = self.order[step]
        values = self.learner.step(self.trainee.writer.examples(drawn.records, drawn.seed), share)
        metrics.add(step + 1, share, drawn.records, values)
        self._update(step=step + 1, epoch=(step + 1) / self.order.steps_per_epoch)

    def _validate(self, *, ends_epoch: bool) -> Iterator[ValidationRecord]:
        step, before = self.progress.step, self.progress.standing
        if not self.validation:
            if ends_epoch:
                self._update(standing=ValidationState(best_step=step))
            return
        score = score_records(self.learner, self.trainee.writer, self.validation)
        if not math.isfinite(score.loss):
            raise UserError(f"The validation loss after step {step} is not finite. Lower train.lr, or use float32.")
        test = score_records(self.learner, self.trainee.writer, self.test) if self.test and ends_epoch else None
        # newbob judges whole epochs.
        judges = ends_epoch or self.params.schedule != "newbob"
        standing = before.after(score.parts[self.params.best_by], step, self.params) if judges else before
        record = ValidationRecord(
            step=step,
            epoch=self.progress.epoch,
            loss=score.loss,
            calibrated_loss=score.calibrated_loss,
            accuracy=score.accuracy,
            best=standing.best_step == step,
            rejected=judges and self.params.schedule == "newbob" and standing.best_step != step,
            test_loss=test.loss if test else None,
            test_accuracy=test.accuracy if test else None,
        )
        self._update(standing=standing, validations=(*self.progress.validations, record))
        yield record
        if record.best and before.best_loss is not None and getattr(score, self.params.best_by) > before.best_loss:
            log.info(
                "The start's loss is lower, but within chance on %d records, so the trained weights are preferred.",
                len(self.validation),
            )
        if record.rejected:
            log.info("The epoch is rejected: back to the weights and optimizer of step %d.", standing.best_step)
            self.restore(standing.best_step)
        if standing.scale != before.scale:
            rates = (self.params.lr * state.scale for state in (before, standing))
            log.info("The learning rate goes from %.3g to %.3g.", *rates)
        if standing.stopped:
            log.info("Stopping early: %s.", standing.stopped)

    def _save(self) -> None:
        snapshot = self.learner.snapshot()
        if self.learner.group.leads:
            self.checkpoints.save(self.progress, snapshot)

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
