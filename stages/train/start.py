"""Put a training together, and bring it to where it starts: anew, resumed, or from a named checkpoint."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deciderflow.core.errors import UserError
from deciderflow.core.model.tuning import trainable_network, tuned_tensors
from deciderflow.core.params.model import PROBE_RECORDS, PROBE_ROWS, ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.plan import Plan
from deciderflow.core.prompts import Encoder
from deciderflow.core.records import Record
from deciderflow.core.training_record import StepRecord, ValidationRecord
from deciderflow.core.workspace import user_path
from deciderflow.stages.train.checkpoints import read_progress, read_snapshot
from deciderflow.stages.train.examples import Example
from deciderflow.stages.train.learner import Learner
from deciderflow.stages.train.loop import Training
from deciderflow.stages.train.pooled_probe import start_pooling_layer
from deciderflow.stages.train.probe import start_label_rows
from deciderflow.stages.train.team import Team

log = logging.getLogger(__name__)


def weights_dtype(model: ModelParams, plan: Plan) -> torch.dtype:
    """Only weights that are never updated may be held in bfloat16."""
    return torch.bfloat16 if model.method == "lora" and plan.precision == "bfloat16" else torch.float32


def make_learner(
    language_model: Any, encoder: Encoder, model: ModelParams, train: TrainParams, plan: Plan, team: Team
) -> Learner:
    torch.manual_seed(train.seed)
    return Learner(trainable_network(language_model, encoder.label_tokens, model), train, plan, team)


def start(training: Training, records: Sequence[Record], root: Path) -> Iterator[StepRecord | ValidationRecord]:
    """Yields the history up to the starting point, a resumed run's too: a killed process may not have logged it."""
    team = training.learner.team
    if newest := team.from_leader(training.checkpoints.newest() if team.leads else None):
        log.info("Resuming after step %d of %d.", newest.step, training.order.total_steps)
        training.progress, training.resumed_after = newest, newest.step
        training.restore(newest.step)
        history: list[StepRecord | ValidationRecord] = [*newest.steps, *newest.validations]
        yield from sorted(history, key=lambda record: record.step)
        return
    if training.params.resume_from:
        _continue_from(training, user_path(root, training.params.resume_from))
    elif training.learner.network.head and training.order.total_steps:
        _fit_probe(training, records)
    yield from training.begin()


def _fit_probe(training: Training, records: Sequence[Record]) -> None:
    """On records drawn apart from the epochs' order, or the first steps would be theirs."""
    examples: list[Example] = []
    order = np.random.default_rng(training.params.seed).spawn(1)[0].permutation(training.order.chosen)
    taken: dict[str, Record] = {}  # by the seed of its rows
    for index in order:
        if len(examples) >= PROBE_ROWS and len(taken) >= PROBE_RECORDS:
            break
        taken[f"probe {index}"] = records[index]
        examples += training.writer.examples([records[index]], f"probe {index}")
    log.info("Fitting the probe to %d training rows.", len(examples))
    learner, share = training.learner, min(1, len(taken) / (len(order) * min(1, training.params.epochs)))
    if learner.network.pools:
        emptied = (training.writer.examples([replace(record, state="")], seed) for seed, record in taken.items())
        if start_pooling_layer(learner, examples, [each.row for blanks in emptied for each in blanks], share):
            return
    start_label_rows(learner, examples, share)


def _continue_from(training: Training, folder: Path) -> None:
    """Take the checkpoint's weights, optimizer and place among the epochs. Validation starts afresh."""
    team = training.learner.team
    saved, (weights, state) = team.from_leader((read_progress(folder), read_snapshot(folder)) if team.leads else None)
    shapes = {name: tensor.shape for name, tensor in tuned_tensors(training.learner.network).items()}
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
