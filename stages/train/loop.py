"""The training loop: step, validate, save. It yields records, and knows nothing of where they go."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from deciderflow.core.artifacts.training import StepRecord, ValidationRecord
from deciderflow.core.data.records import Record
from deciderflow.core.errors import UserError
from deciderflow.core.params.train import TrainParams
from deciderflow.models.training import Trainee
from deciderflow.stages.train.checkpoints import Checkpoints, Progress, read_snapshot
from deciderflow.stages.train.learner import Learner
from deciderflow.stages.train.order import StepOrder
from deciderflow.stages.train.schedule import Schedule, ValidationState
from deciderflow.stages.train.step_metrics import StepMetrics
from deciderflow.stages.train.validation import score_records

log = logging.getLogger(__name__)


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

    def begin(self) -> Iterator[ValidationRecord]:
        """Validate and save before the first step, so that a training that only does harm ships nothing of it."""
        yield from self._validate(ends_epoch=True)
        self._save()

    def run(self) -> Iterator[StepRecord | ValidationRecord]:
        """Until the end, or until `must_stop`. Either way the newest checkpoint is the last step taken."""
        metrics = StepMetrics(
            self.params,
            self.order.steps_per_epoch,
            has_head=bool(self.learner.network.head_parameters()),
            in_float16=self.learner.precision == torch.float16,
        )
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

    def _step(self, metrics: StepMetrics) -> None:
        step = self.progress.step
        metrics.start()
        # Seeded by the step, so that dropout is the same after a resume.
        torch.manual_seed(hash((self.params.seed, step, self.learner.group.rank)) % 2**63)
        schedule = Schedule(self.params, self.order.steps_per_epoch, self.order.total_steps)
        share = schedule.share(step) * self.progress.standing.scale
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
            rates = (self.params.lr * each.scale for each in (before, standing))
            log.info("The learning rate goes from %.3g to %.3g.", *rates)
        if standing.stopped:
            log.info("Stopping early: %s.", standing.stopped)

    def _save(self) -> None:
        snapshot = self.learner.snapshot()
        if self.learner.group.leads:
            self.checkpoints.save(self.progress, snapshot)

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
