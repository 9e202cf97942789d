"""audits/N: a random sample of real traffic, the model's answers to it, and the labels that people have given."""

from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.formats.thresholds import Side, Thresholds
from deciderflow.core.formats.versions import Version
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace

AUDITS, AUDIT_FILE, ROWS_FILE = "audits", "audit.json", "rows.jsonl"


class AnsweredRow(Frozen):
    state: JsonValue
    answers: dict[str, tuple[str, float]]  # by question: the option, and its probability, or 0 if the guard objects
    familiarity: float

    @cached_property
    def key(self) -> int:
        return state_key(self.state)


class Span(Frozen):
    """The rows of a file that an audit is about."""

    file: str
    skipped: int  # at its start, which an earlier audit had
    rows: int
    digest: str  # of all the states up to its end

    @property
    def end(self) -> int:
        return self.skipped + self.rows


class Step(Frozen):
    """A threshold to test."""

    threshold: float
    labels: int  # at which its test is strongest


class RulePlan(Frozen):
    """What is settled before the first label."""

    question: str
    side: Side
    discounts: dict[str, float] = {}  # noqa: RUF012 - as in the rule that it may certify
    steps: list[Step]  # from strict to lax: a fallback, and then the sequence
    cleared: list[int]  # the rows of all the traffic that reach each candidate threshold


class Look(Frozen):
    """A rule, at one check."""

    question: str
    side: Side
    threshold: float | None  # in force after it
    coverage: float
    labels: int  # among the answers that reach the threshold in force before it, or else the one tried
    errors: int


class Check(Frozen):
    time: datetime
    version: int  # the champion after it
    looks: list[Look]


class Audit(StoredFile):
    format: int = 2
    number: int
    time: datetime  # when its traffic was first drawn from
    version: Version  # the challenger when it was drawn, or else the champion
    min_familiarity: float | None  # of its guard
    mlflow_run: str | None = None
    traffic: Span
    learnt_rows: int  # which the model trained on, and so are never drawn
    stranger_share: float  # an estimate, from the guard
    plans: list[RulePlan]
    drawn: list[int] = []  # noqa: RUF012 - places in rows.jsonl
    labels: dict[int, dict[str, str]] = {}  # noqa: RUF012 - by place and question
    reused: dict[int, dict[str, str]] = {}  # noqa: RUF012 - the labels that an earlier audit gave
    checks: list[Check] = []  # noqa: RUF012

    @classmethod
    def all(cls, workspace: Workspace) -> list[Self]:
        """The oldest first."""
        names = {path.name.removesuffix(".dvc") for path in (workspace.root / AUDITS).glob("[0-9]*")}
        numbers = sorted(int(name) for name in names if name.isdigit())
        return [cls.of(workspace, number) for number in numbers]

    @classmethod
    def present(cls, workspace: Workspace) -> list[Self]:
        """A clone may not have pulled them all."""
        folders = (path.parent.name for path in (workspace.root / AUDITS).glob(f"[0-9]*/{AUDIT_FILE}"))
        return [cls.of(workspace, number) for number in sorted(int(name) for name in folders if name.isdigit())]

    @classmethod
    def of(cls, workspace: Workspace, number: int) -> Self:
        audit = cls.read(workspace.root / AUDITS / str(number) / AUDIT_FILE)
        return audit.model_copy(update={"format": 2})  # format 1 only lacks `reused`

    @property
    def all_labels(self) -> dict[int, dict[str, str]]:
        return {place: self.reused.get(place, {}) | self.labels.get(place, {}) for place in self.reused | self.labels}

    def is_of(self, version: Version, thresholds: Thresholds) -> bool:
        """Whether that version gives the answers that were audited."""
        return (self.version.model_hash, self.min_familiarity) == (version.model_hash, thresholds.min_familiarity)

    def waiting(self, question: str) -> int:
        """The rows that are drawn, and have no label for the question yet."""
        labels = self.all_labels
        return sum(question not in labels.get(place, {}) for place in self.drawn)

    def folder(self, workspace: Workspace) -> Path:
        return workspace.root / AUDITS / str(self.number)

    def rows(self, workspace: Workspace) -> list[AnsweredRow]:
        """In their random order."""
        with (self.folder(workspace) / ROWS_FILE).open("rb") as lines:
            return list(map(AnsweredRow.model_validate_json, lines))
