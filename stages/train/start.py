"""Bring a training to where it starts: anew, resumed, or from a named checkpoint."""

import logging
from collections.abc import Iterator
from pathlib import Path

from deciderflow.core.artifacts.training import StepRecord, ValidationRecord
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import user_path
from deciderflow.stages.train.checkpoints import read_progress, read_snapshot
from deciderflow.stages.train.loop import Training

log = logging.getLogger(__name__)


def start(training: Training, root: Path) -> Iterator[StepRecord | ValidationRecord]:
    """Yields the history up to the starting point, a resumed run's too: a killed process may not have logged it."""
    group = training.learner.group
    if newest := group.from_leader(training.checkpoints.newest() if group.leads else None):
        log.info("Resuming after step %d of %d.", newest.step, training.order.total_steps)
        # What is saved from here on has today's format, whatever the checkpoint had.
        today = training.progress.model_dump(include={"format", "qlora"})
        training.progress, training.resumed_after = newest.model_copy(update=today), newest.step
        training.restore(newest.step)
        history: list[StepRecord | ValidationRecord] = [*newest.steps, *newest.validations]
        yield from sorted(history, key=lambda record: record.step)
        return
    if training.params.resume_from:
        _continue_from(training, user_path(root, training.params.resume_from))
    elif training.order.total_steps:
        training.trainee.warm_start(training.learner, training.order.chosen)
    yield from training.begin()


def _continue_from(training: Training, folder: Path) -> None:
    """Take the checkpoint's weights, optimizer and place among the epochs. Validation starts afresh."""
    group = training.learner.group
    saved, (weights, state) = group.from_leader((read_progress(folder), read_snapshot(folder)) if group.leads else None)
    shapes = {name: tensor.shape for name, tensor in training.learner.network.tuned_tensors().items()}
    if saved.base_revision != training.progress.base_revision or shapes != {n: t.shape for n, t in weights.items()}:
        raise UserError(
            f"train.resume_from: {folder} was trained with another model.base, method, lora_rank, label_rows or "
            "pooling_depth. Set them as they were then."
        )
    step = round(saved.epoch * training.order.steps_per_epoch)
    if step >= training.order.total_steps:
        raise UserError(
            f"train.resume_from: {folder} has trained {saved.epoch:g} epochs, and train.epochs counts those too. "
            f"Raise it above {saved.epoch:g}."
        )
    log.info("Continuing %s from epoch %g.", folder.name, saved.epoch)
    training.learner.restore(weights, state if saved.optimizer == training.params.optimizer else {})
    training.progress = training.progress.model_copy(update={"step": step, "epoch": saved.epoch})
