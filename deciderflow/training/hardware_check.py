"""What `check_gpu` does for any kind of model: one real step on the GPU, and advice."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import torch

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError, first_line
from deciderflow.core.findings import Finding, recommendation, warning
from deciderflow.core.formats.thresholds import least_rows
from deciderflow.core.formats.training import Plan
from deciderflow.core.params import Params
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.record_files import open_split
from deciderflow.data.records import fixed_questions, random_subset
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS
from deciderflow.models.machine import Machine
from deciderflow.training.learner import Learner

log = logging.getLogger(__name__)
CHARACTERS_PER_TOKEN = 4
SAMPLED = 256


def try_a_step(setup: TrainingSetup, plan: Plan) -> None:
    """Not under FSDP, whose model may not fit one GPU."""
    if setup.hardware.strategy == "fsdp" or not setup.records:
        return
    trainee = KINDS[setup.model.kind].make_trainee(setup, plan)
    examples = trainee.writer.examples([setup.records[0]], "trial")
    try:
        learner = Learner(trainee.network, setup.train, plan, ProcessGroup(torch.device(plan.device)))
        if not learner.accumulate([replace(example, weight=1.0) for example in examples])[0].isfinite():
            raise UserError(f"The base overflows in {plan.precision}. Set `hardware.precision: float32`.")
    except RuntimeError as error:
        raise UserError(
            f"A trial step failed on {plan.device_name}: {first_line(error)}. Check the card with `nvidia-smi` and "
            "torch with `python -m torch.utils.collect_env`, or set `hardware.device: cpu`."
        ) from None
    log.info("A trial step ran on %s.", plan.device_name)


def other_kinds(setup: TrainingSetup, machine: Machine) -> Iterator[str]:
    if not setup.records:  # no other kind starts from the options' names
        return
    rows = len(setup.records) + len(open_split(setup.workspace, "validation"))
    sample = (setup.records[int(index)] for index in random_subset(len(setup.records), SAMPLED, 0))
    tokens = rows * fmean(
        min(len(render_state(record.state)) / CHARACTERS_PER_TOKEN + 2, setup.model.max_state_tokens)
        for record in sample
    )
    for name, kind in KINDS.items():
        if name != setup.model.kind and (name == "decoder" or fixed_questions(setup.workspace).complete):
            seconds = kind.rough_seconds(rows, tokens, machine)
            yield f"With `model.kind: {name}` and its defaults: very roughly {duration(seconds)}"


def about_test_set(workspace: Workspace) -> Iterator[Finding]:
    evaluate = Params.read(workspace.resolved_params).evaluate
    rows = len({record.group for record in open_split(workspace, "test")})  # copies count once
    least = least_rows(evaluate.target_error, 1 - evaluate.confidence)
    instead = "Without a certificate, the report estimates the error at each coverage. Label more rows for one."
    need = f"{100 * evaluate.target_error:g}% error takes {least:,} flawless test rows, and there are {rows:,}"
    if not rows:
        yield recommendation("There is no test set, so the model's accuracy will be unknown. Blind checks certify it.")
    elif rows < least:
        yield warning(f"The test set is too small to certify anything: {need}. {instead}")
    elif rows < 2 * least:
        yield recommendation(f"The test set may be too small to certify anything: {need}. {instead}")
