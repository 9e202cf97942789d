"""What a trial is given, and what it comes to."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.tracking.outbox import Batch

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
