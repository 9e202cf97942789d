"""What a trial is given, and how its model did."""

import json
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile, sweep_drafts
from deciderflow.core.formats.calibration import LOGITS_FILE, read_logits
from deciderflow.core.tracking.runs import Batch
from deciderflow.core.workspace import Workspace, user_cache
from deciderflow.data.record_files import RecordFile, learnt_records
from deciderflow.data.records import fixed_questions
from deciderflow.evaluation.outcomes import Outcomes, cases_of
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.stats.probabilities import probabilities

CURVES_FILE, OUTCOME_FILE = "curves.json", "outcome.json"
# Of the training set, for two trials that a small validation set cannot tell apart. A fold is held out beside the
# validation set and not in its place, since that set picks a trial's epoch and mixtures.
FOLDS, FOLD_FILE = 4, "fold.arrow"
TIMED_RECORDS = 9
# Converting each tuned encoder to ONNX, only to time it, would eat the budget.
IN_TORCH = {"DECIDERFLOW_RUNTIME": "torch"}
Status = Literal["finished", "pruned", "failed", "out of time", "skipped"]


@dataclass(frozen=True)
class TrialRequest:
    """All that a machine with no workspace needs."""

    files: dict[str, bytes]  # the prepared data and the stages' inputs, by their place in a workspace
    seconds: float  # that it may take
    curves: list[list[float]]  # the validation accuracy by epoch of earlier trials of its sort
    vectors: str | None  # the workspace's cache of them, on this machine

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """One that lasts for the trial."""
        vectors = Path(self.vectors or user_cache() / "vectors.db")
        vectors.parent.mkdir(parents=True, exist_ok=True)
        sweep_drafts(vectors.parent, "trial")
        with TemporaryDirectory(f".{os.getpid()}.draft", ".trial.", vectors.parent) as scratch:
            workspace = Workspace(Path(scratch))
            for name, content in {**self.files, CURVES_FILE: json.dumps(self.curves).encode()}.items():
                (workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
                (workspace.root / name).write_bytes(content)
            workspace.local.mkdir()
            (workspace.local / vectors.name).symlink_to(vectors)
            yield workspace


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


class TrialRecord(StoredFile):
    number: int
    candidate: Candidate
    outcome: Outcome
    folds: dict[int, Outcome] = {}  # noqa: RUF012 - of its settings, trained again without each


def measured(workspace: Workspace, device: str) -> Outcome:
    folder, records = ModelFolder(workspace.model), learnt_records(workspace)
    scorer = kind_of(folder).open_scorer(folder, device)
    if (workspace.data / FOLD_FILE).exists():
        fold = list(RecordFile(workspace.data / FOLD_FILE, fixed_questions(workspace).questions))
        cases = cases_of(fold)
        answers = list(
            scorer.probabilities((one.state, decision.question) for one in fold for decision in one.decisions)
        )
    else:
        logits = read_logits(workspace.calibration / LOGITS_FILE)
        cases = cases_of(records)[: len(logits)]
        answers = [
            probabilities(row, scorer.temperature(case.decision.question))
            for row, case in zip(logits, cases, strict=True)
        ]
    if not cases:
        return Outcome(status="failed", reason="No decision is held out to judge it on. Set `data.validation_share`.")
    found = Outcomes.of(cases, answers)
    times = []
    for record in islice(records, TIMED_RECORDS):
        started = time.perf_counter()
        list(scorer.probabilities((record.state, decision.question) for decision in record.decisions))
        times.append(time.perf_counter() - started)
    return Outcome(
        status="finished",
        latency_ms=1000 * statistics.median(times),
        right=found.correct.tolist(),
        losses=np.nan_to_num(found.nll).round(4).tolist(),
    )
