"""A base model ready for the training loop, with a probe to start from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.training import PROBE_RECORDS, PROBE_ROWS, ModelParams, TrainParams
from deciderflow.data.prompts import PromptBuilder
from deciderflow.data.records import Record
from deciderflow.models.decoder.loading import load_language_model, load_tokenizer
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.tree import Indices
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.pooled_probe import start_pooling_layer
from deciderflow.models.decoder.training.probe import start_label_rows
from deciderflow.models.decoder.training.tuning import quantize_base, trainable_network
from deciderflow.models.examples import Example
from deciderflow.models.training import Runner, Trainee

log = logging.getLogger(__name__)


def load_trainee(
    base: Path, conventions: Conventions, records: Sequence[Record], model: ModelParams, train: TrainParams, plan: Plan
) -> Trainee:
    language_model = load_language_model(base, torch.bfloat16 if plan.qlora else weights_dtype(model, plan))
    trainee = trainee_of(language_model, PromptBuilder(load_tokenizer(base), conventions), records, model, train)
    if plan.qlora:
        quantize_base(cast(DecisionNetwork, trainee.network), weights_dtype(model, plan))
    return trainee


def trainee_of(
    language_model: Any, builder: PromptBuilder, records: Sequence[Record], model: ModelParams, train: TrainParams
) -> Trainee:
    torch.manual_seed(train.seed)
    network = trainable_network(language_model, builder.label_tokens, model)
    writer = PromptExamples(builder, records, train)
    return Trainee(network, writer, records, partial(_fit_probe, network, writer, records, train))


def weights_dtype(model: ModelParams, plan: Plan) -> torch.dtype:
    """Only weights that are never updated may be held in 16 bits."""
    dtype: torch.dtype = getattr(torch, plan.precision)
    return dtype if model.method == "lora" else torch.float32


def _fit_probe(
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
        if start_pooling_layer(network, runner, examples, [each.row for blanks in emptied for each in blanks], share):
            return
    start_label_rows(network, runner, examples, share)
