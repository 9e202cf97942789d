"""A base model ready for the training loop, with its label rows started from a linear probe.

A raw base cannot tell many option letters apart, and descent alone takes thousands of steps to teach it.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from deciderflow.core.formats.training import Plan
from deciderflow.core.params.sections import PROBE_RECORDS, PROBE_ROWS, ModelParams, TrainParams
from deciderflow.data.prompts import PromptBuilder
from deciderflow.data.records import Record
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.tree import Indices
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.lessons import training_records
from deciderflow.models.decoder.training.pooled_probe import start_pooling_layer
from deciderflow.models.decoder.training.tuning import quantize_base, trainable_network
from deciderflow.models.examples import Example
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.network import Runner, Trainee, row_losses, target_matrix
from deciderflow.models.pretrained import load_language_model, load_tokenizer

log = logging.getLogger(__name__)
FLATTENED_DIRECTIONS = 64
PENALTY = 100.0
LEAST_SCALE = 0.2
# A probe on less of the training than this is worth less than the features that its rows would keep from forming.
LEAST_SHARE = 0.3


def load_trainee(setup: TrainingSetup, plan: Plan) -> Trainee:
    records, base, dtype = training_records(setup, plan.device), setup.base_folder(), weights_dtype(setup.model, plan)
    language_model = load_language_model(base, torch.bfloat16 if plan.qlora else dtype)
    builder = PromptBuilder(load_tokenizer(base), setup.conventions)
    trainee = trainee_of(language_model, builder, records, setup.model, setup.train)
    if plan.qlora:
        quantize_base(cast(DecisionNetwork, trainee.network), dtype)
    return trainee


def trainee_of(
    language_model: Any, builder: PromptBuilder, records: Sequence[Record], model: ModelParams, train: TrainParams
) -> Trainee:
    torch.manual_seed(train.seed)
    network = trainable_network(language_model, builder.label_tokens, model)
    writer = PromptExamples(builder, records, train)
    return Trainee(network, writer, records, partial(_warm_start, network, writer, records, train))


def weights_dtype(model: ModelParams, plan: Plan) -> torch.dtype:
    """Only weights that are never updated may be held in 16 bits."""
    dtype: torch.dtype = getattr(torch, plan.precision)
    return dtype if model.method == "lora" else torch.float32


def _warm_start(
    network: DecisionNetwork,
    writer: PromptExamples,
    records: Sequence[Record],
    train: TrainParams,
    runner: Runner,
    chosen: Indices,
) -> None:
    """On records drawn apart from the epochs' order, or the first steps would be theirs."""
    if not network.head:
        return
    examples: list[Example] = []
    taken: dict[str, Record] = {}  # by the seed of its rows
    for index in np.random.default_rng(train.seed).spawn(1)[0].permutation(chosen):
        if len(examples) >= PROBE_ROWS and len(taken) >= PROBE_RECORDS:
            break
        taken[f"probe {index}"] = records[index]
        examples += writer.examples([records[index]], f"probe {index}")
    log.info("Fitting the probe to %d training rows.", len(examples))
    share = min(1, len(taken) / (len(chosen) * min(1, train.epochs)))
    if network.pools:
        emptied = (writer.examples([replace(record, state="")], seed) for seed, record in taken.items())
        if start_pooling_layer(
            network, runner, examples, [example.row for blanks in emptied for example in blanks], share
        ):
            return
    _start_label_rows(network, runner, examples, share)


def _start_label_rows(network: DecisionNetwork, runner: Runner, examples: Sequence[Example], share: float) -> None:
    """`share` is how much of what the run will train on the examples are, and scales the head.

    A probe at full size keeps the network close to the base, which suits a few hundred rows. With many more, the rows
    start from zero, and the network learns features of its own.
    """
    head = network.head
    assert head is not None
    logits, states = runner.score([example.row for example in examples])
    start = basis = None
    if runner.group.leads:
        # Letters that the data never shows stay neutral, ready for a class that is added later.
        start, basis = torch.zeros(head.start.shape), _even_basis(states)
        if share >= LEAST_SHARE:
            base_logits = pad_sequence(logits, batch_first=True, padding_value=-torch.inf)
            weights = torch.tensor([example.weight for example in examples])
            rows, trust = _fit_probe(states @ basis.T, base_logits, target_matrix(examples), weights)
            start[: len(rows)] = share * (trust * head.start[: len(rows)].cpu() + rows @ basis)
        basis *= max(share, LEAST_SCALE)
    head.start.copy_(runner.group.from_leader(start))
    head.basis.copy_(runner.group.from_leader(basis))


def _even_basis(states: Tensor) -> Tensor:
    """A map that brings the strongest directions of the states down to one size, and leaves the rest.

    The states are not centred, so each question's mean is one such direction, and serves as that question's bias.
    """
    spread = states.double().std(0, correction=0)
    spread = spread + 0.1 * spread.median() + 1e-4 * states.abs().mean()
    scaled = states / spread
    strengths, directions = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
    knee = strengths[-max(1, min(FLATTENED_DIRECTIONS, len(states) // 4, len(strengths) // 4))].clamp(min=1e-2)
    basis = (directions * (strengths.clamp(min=0) + knee).rsqrt()) @ directions.T / spread
    evened: Tensor = basis / (states.double() @ basis.T).square().mean().sqrt()
    return evened.float()


def _fit_probe(features: Tensor, base_logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression beside the base model's own logits: the rows, and how far to trust those logits."""
    absent = base_logits.isneginf()
    rows = torch.zeros(targets.shape[1], features.shape[1], requires_grad=True)
    trust = torch.zeros((), requires_grad=True)
    search = torch.optim.LBFGS([rows, trust], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        search.zero_grad()
        logits = (features @ rows.T + trust * base_logits.masked_fill(absent, 0)).masked_fill(absent, -torch.inf)
        penalty = (PENALTY * rows.square().sum() + trust.square()) / 2
        loss = ((row_losses(logits, targets) * weights).sum() + penalty) / weights.sum()
        loss.backward()
        return loss

    search.step(objective)
    return rows.detach(), trust.detach()
