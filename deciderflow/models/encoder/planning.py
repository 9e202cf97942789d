"""What an encoder's training needs, from the base's configuration and the data's lengths. No weights are loaded."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from deciderflow.core.console import GIB, duration, gib
from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.findings import Finding, error, recommendation
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.defaults import SMALL_BASE
from deciderflow.core.params.sections import HardwareParams
from deciderflow.core.text import quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.record_files import open_split, open_unlabelled
from deciderflow.data.records import fixed_questions, model_labelled, random_subset
from deciderflow.models.encoder.features import MOST_POOL_STATES
from deciderflow.models.encoder.ridge import MOST_ROWS
from deciderflow.models.encoder.settings import training_seconds
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.machine import USABLE, Machine, training_precision
from deciderflow.models.sentences.network import MOST_LAYERS

PASS_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 32768}
FEWEST_TOKENS = 512
SAMPLED = 256
LIBRARIES = 0.8 * GIB
ACTIVATION_BYTES = 100  # for each token, layer and hidden unit, as the backward pass needs them


class EncoderForecast(StoredFile):
    """An encoder's out/plan.json."""

    machine: Machine
    plan: Plan
    weights: int
    trained_weights: int
    steps: int
    tokens: int  # read once
    seconds: float
    peak_memory: int
    disk: dict[str, int]
    free_disk: int

    def describe(self) -> str:
        work = f"{self.steps:,} steps, and then the heads" if self.trained_weights else "the heads alone"
        method = f"tuned in {self.plan.precision}" if self.trained_weights else f"frozen, in {self.plan.precision}"
        return "\n".join(
            [
                *self.machine.describe(),
                f"Model: an encoder of {self.weights:,} weights, {method}",
                f"Memory: about {gib(self.peak_memory)} at the peak",
                f"Disk: about {gib(sum(self.disk.values()))} of {gib(self.free_disk)} free",
                f"Work: {work}, on {self.tokens:,} tokens, roughly {duration(self.seconds)}",
            ]
        )


def forecast_training(setup: TrainingSetup, machine: Machine, free_disk: int) -> tuple[EncoderForecast, list[Finding]]:
    _check_questions(setup.workspace)
    folder, tunes, train = setup.base_folder(weights=False), setup.model.descends, setup.train
    model, tokenizer = _hollow_model(folder)
    weights = sum(parameter.numel() for parameter in model.parameters())
    active = sum(module.weight.numel() for module in model.modules() if isinstance(module, nn.Linear))
    hidden, layers = model.config.hidden_size, model.config.num_hidden_layers
    pool = open_unlabelled(setup.workspace)
    known, taught = setup.records or pool or open_split(setup.workspace, "validation"), len(model_labelled(pool))
    if not known:
        raise UserError("data.unlabelled has no message, and no row has a label. Name a file of messages there.")
    sample = [
        render_state(known[int(index)].state)[: 100 * setup.model.max_state_tokens]
        for index in random_subset(len(known), SAMPLED, 0)
    ]
    length = 2 + fmean(
        min(len(ids), setup.model.max_state_tokens) for ids in tokenizer(sample, verbose=False)["input_ids"]
    )
    trained = min(len(setup.records), train.max_records or len(setup.records))
    labelled = trained + len(open_split(setup.workspace, "validation")) + taught
    states = labelled + min(len(pool) - taught, MOST_POOL_STATES)

    def peak(tokens: int) -> int:
        tuning = 12 * weights + tokens * layers * hidden * ACTIVATION_BYTES
        heads = 8 * min(labelled, MOST_ROWS) ** 2 + 3 * 4 * states * hidden * (MOST_LAYERS + 1)
        return int(LIBRARIES + 4 * weights + max(tuning * tunes, heads * (machine.kind == "cpu")))

    plan = _plan(setup.hardware, machine, peak, weights, tunes=tunes)
    sweeps = 1 + 3 * train.epochs * tunes * trained / states
    forecast = EncoderForecast(
        machine=machine,
        plan=plan,
        weights=weights,
        trained_weights=weights * tunes,
        steps=math.ceil(train.epochs * math.ceil(trained / train.batch_size / train.accumulation)) * tunes,
        tokens=round(states * length),
        seconds=training_seconds(active, sweeps * states * length, labelled, machine),
        peak_memory=peak(plan.micro_batch_tokens),
        disk={
            "model and its copies": 4 * 4 * weights,
            "checkpoints": 4 * 12 * weights * tunes,
            "vectors": 4 * states * hidden * (MOST_LAYERS + 1),
        },
        free_disk=free_disk,
    )
    return forecast, list(_advice(forecast))


def _check_questions(workspace: Workspace) -> None:
    fixed = fixed_questions(workspace)
    if not fixed.complete:
        raise UserError(
            "model.kind: the questions differ from record to record, and an encoder learns only fixed ones. "
            "Use a decoder: set `model.kind: decoder`, and remove an encoder's `base` and `method`."
        )
    first: dict[str, str] = {}
    for name, question in fixed.questions.items():
        if (twin := first.setdefault(question.meaning, name)) != name:
            raise UserError(
                f"data.questions: {quoted(twin)} and {quoted(name)} ask the same thing. Reword one's `instructions`."
            )


def _hollow_model(folder: Path) -> tuple[Any, Any]:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = AutoModel.from_config(config, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise ValueError("it has a decoder too")
        return model, AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (ValueError, OSError, StrictDataclassError) as problem:
        raise UserError(
            f"model.base: it is no encoder that transformers loads ({str(problem).splitlines()[0]}). "
            "Remove the key, or choose a sentence-transformers model."
        ) from None


def _plan(hardware: HardwareParams, machine: Machine, peak: Callable[[int], int], weights: int, *, tunes: bool) -> Plan:
    precision, room = training_precision(hardware, machine, weights), USABLE * machine.devices[0].memory
    tokens = hardware.micro_batch_tokens or PASS_TOKENS[machine.kind]
    while (
        not hardware.micro_batch_tokens
        and tokens > FEWEST_TOKENS
        and peak(tokens) > min(room, USABLE * machine.free_memory)
    ):
        tokens //= 2
    if peak(tokens) > room:
        raise UserError(
            f"Training needs {gib(peak(tokens))}, and {machine.devices[0].name} has {gib(room)} to give. "
            f"Use a smaller `model.base`, or {'`model.method: frozen`' if tunes else 'fewer `train.max_records`'}."
        )
    return Plan(
        device=machine.kind,
        device_name=machine.devices[0].name,
        precision=precision if tunes or machine.kind == "cpu" else "float32",
        micro_batch_tokens=tokens,
        gradient_checkpointing=bool(hardware.gradient_checkpointing),
        fast_path=False,
    )


def _advice(forecast: EncoderForecast) -> Iterator[Finding]:
    if (need := sum(forecast.disk.values())) > forecast.free_disk:
        yield error(f"The run needs about {gib(need)} of disk, and {gib(forecast.free_disk)} is free. Make room.")
    if forecast.seconds > 1800:
        smaller = f"`model.base: {SMALL_BASE}`, for English text"
        quicker = "`model.method: frozen`" if forecast.trained_weights else smaller
        yield recommendation(f"This takes {duration(forecast.seconds)}. A GPU is quicker, and so is {quicker}.")
