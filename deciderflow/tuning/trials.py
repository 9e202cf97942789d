"""What a trial is given, and how its model did."""

import statistics
import time
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.formats.calibration import LOGITS_FILE, read_logits
from deciderflow.core.tracking.outbox import Batch
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import RecordFile, learnt_records
from deciderflow.data.records import fixed_questions
from deciderflow.evaluation.outcomes import Outcomes, cases_of
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.stats.probabilities import probabilities
from deciderflow.tuning.folds import FOLD_FILE

CURVES_FILE, OUTCOME_FILE = "curves.json", "outcome.json"
Status = Literal["finished", "pruned", "failed", "out of time", "skipped"]


@dataclass(frozen=True)
class TrialRequest:
    """All that a machine with no workspace needs."""

    files: dict[str, bytes]  # the prepared data and the stages' inputs, by their place in a workspace
    seconds: float  # that it may take
    curves: list[list[float]]  # the validation accuracy by epoch of earlier trials of its sort
    vectors: str | None  # the workspace's cache of them, on this machine


class Outcome(StoredFile):
    status: Status
    reason: str = ""
    seconds: float = 0
    latency_ms: float | None = None
    # For each held-out decision: the validation set's, and then the training set's where those are held out too.
    # With a fold, they are the fold's.
    right: list[bool] = []  # noqa: RUF012 - pydantic copies it
    losses: list[float] = []  # noqa: RUF012
    curve: list[float] = []  # noqa: RUF012
    records: list[Batch] = []  # noqa: RUF012 - for MLflow


class Candidate(Frozen):
    overrides: dict[str, JsonValue]
    proposal: dict[str, Any] = {}  # noqa: RUF012 - Optuna's parameters, with their distributions
    key: str = ""  # equal for two that train the same model
    sort: str = ""  # its kind and method
    cost: tuple[bool, int] = (False, 0)  # to serve: whether it reads a prompt for each question, and its weights
    forecast: float = 0  # seconds
    fold: int | None = None  # of the training set, to be held out and judged on


class Trial(StoredFile):
    number: int
    candidate: Candidate
    outcome: Outcome
    folds: dict[int, Outcome] = {}  # noqa: RUF012 - of its settings, trained again without each


TIMED_RECORDS = 9


def measured(workspace: Workspace, device: str) -> Outcome:
    folder, records = ModelFolder(workspace.model), learnt_records(workspace)
    scorer = kind_of(folder).open_scorer(folder, device)
    if (workspace.data / FOLD_FILE).exists():
        fold = list(RecordFile(workspace.data / FOLD_FILE, fixed_questions(workspace).questions))
        cases = cases_of(fold)
        answers = list(scorer.probabilities((one.state, each.question) for one in fold for each in one.decisions))
    else:
        logits = read_logits(workspace.calibration / LOGITS_FILE)
        cases = cases_of(records)[: len(logits)]
        answers = [
            probabilities(each, scorer.temperature(case.decision.question))
            for each, case in zip(logits, cases, strict=True)
        ]
    if not cases:
        return Outcome(status="failed", reason="No decision is held out to judge it on. Set `data.validation_share`.")
    found = Outcomes.of(cases, answers)
    times = []
    for record in islice(records, TIMED_RECORDS):
        started = time.perf_counter()
        list(scorer.probabilities((record.state, each.question) for each in record.decisions))
        times.append(time.perf_counter() - started)
    return Outcome(
        status="finished",
        latency_ms=1000 * statistics.median(times),
        right=found.correct.tolist(),
        losses=np.nan_to_num(found.nll).round(4).tolist(),
    )
