"""Trainings put together by hand, with neither MLflow nor a workspace, so that they also run on a bare GPU machine."""

import csv
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.sections import ModelParams, TrainParams
from deciderflow.core.questions import Question
from deciderflow.data.prompts import PromptBuilder
from deciderflow.data.records import Decision, Record
from deciderflow.models.decoder.training.trainee import trainee_of, weights_dtype
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.pretrained import load_language_model
from deciderflow.training.checkpoints import Checkpoints, Progress
from deciderflow.training.learner import Learner
from deciderflow.training.loop import Training
from deciderflow.training.schedule import StepOrder
from support import SAMPLE
from support.models import tiny_model, tiny_tokenizer

TEAM = Question(type="choice", instructions="Which team?", criteria=["account", "billing", "shipping", "technical"])
REFUND = Question(type="noul", instructions="Is it a refund?")
URGENCY = Question(type="score", instructions="How urgent?", criteria=["low", "medium", "high"])


def sample_records():
    """With one, two or three questions each."""
    with SAMPLE.open(newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    records = []
    for index, row in enumerate(rows):
        decisions = [
            Decision("team", TEAM, row["team"]),
            Decision("refund", REFUND, "true" if row["refund"] == "yes" else "false"),
            Decision("urgency", URGENCY, str(URGENCY.criteria.index(row["urgency"]))),
        ]
        records.append(Record(row["text"], decisions[: 1 + index % 3], source="tickets.csv", line=index + 2))
    return records


RECORDS = sample_records()
TRAIN, VALIDATION = RECORDS[:21], RECORDS[300:]


@cache
def saved_model(family, steady=False):
    """A model that was loaded behaves in ways that one built from its configuration does not."""
    folder = TemporaryDirectory()
    tiny_model(family, steady=steady).save_pretrained(folder.name)
    return folder


def make_training(
    folder,
    family="llama",
    *,
    model=None,
    plan=None,
    layout="state_first",
    group=None,
    records=TRAIN,
    steady=False,
    **train,
):
    params = TrainParams(**{"batch_size": 8, "epochs": 2, "lr": 2e-3, **train})
    model = ModelParams(**{"lora_rank": 4, "lora_alpha": 8, **(model or {})})
    defaults = {"device": "cpu", "precision": "float32", "gradient_checkpointing": False, "fast_path": True}
    plan = Plan(**{"device_name": "test", "micro_batch_tokens": 4096, **defaults, **(plan or {})})
    builder = PromptBuilder(tiny_tokenizer(), Conventions(layout=layout))
    language_model = load_language_model(Path(saved_model(family, steady).name), weights_dtype(model, plan))
    trainee = trainee_of(language_model, builder, records, model, params)
    learner = Learner(trainee.network, params, plan, group or ProcessGroup(torch.device(plan.device)))
    return Training(
        params=params,
        learner=learner,
        trainee=trainee,
        order=StepOrder(records, builder, params),
        validation=VALIDATION,
        test=[],
        checkpoints=Checkpoints(folder, keep=2),
        save_every=600,
        progress=Progress(base_revision="tiny", optimizer=params.optimizer),
    )


def run_training(training, root=None):
    return [*training.start(root), *training.run()]


def gradients(training, examples):
    """The step's loss and gradients, with the adapters moved off zero so that every weight has some."""
    learner = training.learner
    noise = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in learner.network.named_parameters():
            if "lora_B" in name:
                parameter.copy_(0.05 * torch.randn(parameter.shape, generator=noise))
    loss = learner.accumulate(examples)[0]
    named = learner.network.named_parameters()
    return float(loss), {name: weight.grad.cpu() for name, weight in named if weight.grad is not None}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    assert any(tensor.abs().max() > 1e-3 for tensor in first.values())
    return max(float((first[name] - second[name]).abs().max()) for name in first)
