"""What holds for any kind: what the other kinds would cost, and what the test set can certify."""

from collections.abc import Iterator
from statistics import fmean

from deciderflow.core.artifacts.thresholds import least_rows
from deciderflow.core.data.record_files import open_split
from deciderflow.core.data.records import fixed_questions, random_subset
from deciderflow.core.findings import Finding, recommendation, warning
from deciderflow.core.params import Params
from deciderflow.core.planning.machine import Machine
from deciderflow.core.planning.units import duration
from deciderflow.core.prompts import render_state
from deciderflow.core.workspace import Workspace
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS

CHARACTERS_PER_TOKEN = 4
SAMPLED = 256


def other_kinds(setup: TrainingSetup, machine: Machine) -> Iterator[str]:
    rows = len(setup.records) + len(open_split(setup.workspace, "validation"))
    sample = (setup.records[int(index)] for index in random_subset(len(setup.records), SAMPLED, 0))
    tokens = rows * fmean(
        min(len(render_state(each.state)) / CHARACTERS_PER_TOKEN + 2, setup.model.max_state_tokens) for each in sample
    )
    for name, kind in KINDS.items():
        if name != setup.model.kind and (kind.ANSWERS_ANY or fixed_questions(setup.workspace).complete):
            seconds = kind.rough_seconds(rows, tokens, machine)
            yield f"With `model.kind: {name}` and its defaults: very roughly {duration(seconds)}"


def about_test_set(workspace: Workspace) -> Iterator[Finding]:
    evaluate = Params.read(workspace.resolved_params).evaluate
    rows = len({record.group for record in open_split(workspace, "test")})  # copies count once
    least = least_rows(evaluate.target_error, 1 - evaluate.confidence)
    instead = "Without a certificate, the report estimates the error at each coverage. Label more rows for one."
    need = f"{100 * evaluate.target_error:g}% error takes {least:,} flawless test rows, and there are {rows:,}"
    if rows < least:
        yield warning(f"The test set is too small to certify anything: {need}. {instead}")
    elif rows < 2 * least:
        yield recommendation(f"The test set may be too small to certify anything: {need}. {instead}")
