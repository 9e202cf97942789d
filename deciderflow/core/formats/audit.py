"""audits/N: a random sample of real traffic, the model's answers to it, and the labels that people have given."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Self

from pydantic import Field, JsonValue

from deciderflow.core.aliases import NO_ALIASES, Aliases
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.formats.thresholds import Limits, Side, Tally, Thresholds
from deciderflow.core.formats.versions import Version
from deciderflow.core.text import state_key

AUDITS, AUDIT_FILE, ROWS_FILE = "audits", "audit.json", "rows.jsonl"
FORGOTTEN = "(forgotten)"  # the label of a row that was drawn, and erased before it had one

Labels = dict[int, dict[str, str]]  # by place in rows.jsonl, and by question


class AnsweredRow(Frozen):
    state: JsonValue
    answers: dict[str, tuple[str, float]]  # by question: the option, and its probability, or 0 if the guard objects
    familiarity: float
    erased: int | None = Field(None, exclude_if=lambda key: key is None)  # its key, once `forget` has taken its state

    @cached_property
    def key(self) -> int:
        return self.erased or state_key(self.state)

    def contradicts(self, labels: Mapping[str, str], aliases: Aliases = NO_ALIASES) -> bool:
        asked = labels.keys() & self.answers.keys()
        return not all(aliases.agree(name, self.answers[name][0], labels[name]) for name in asked)


class Span(Frozen):
    """The rows of the traffic that an audit is about."""

    file: str  # one a line, and none for the review store
    skipped: int  # at its start, which an earlier audit had
    rows: int
    digest: str  # of all the states up to its end, or of the store's decision there

    @property
    def end(self) -> int:
        return self.skipped + self.rows

    @property
    def command(self) -> str:
        """That draws from the same traffic again."""
        return shlex.join(["deciderflow", "audit", "draw", *filter(None, self.file.split("\n"))])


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
    tallies: dict[str, Tally] = Field({}, exclude_if=lambda tallies: not tallies)  # of the same, by option


class Check(Frozen):
    time: datetime
    version: int  # the champion after it
    looks: list[Look]


class Audit(StoredFile):
    format: int = 3
    number: int
    time: datetime  # when its traffic was first drawn from
    version: Version  # the challenger when it was drawn, or else the champion
    min_familiarity: float | None  # of its guard
    limits: dict[str, dict[str, Limits]] = Field({}, exclude_if=lambda limits: not limits)  # that it was planned for
    mlflow_run: str | None = None
    traffic: Span
    learnt_rows: int  # which the model trained on, and so are never drawn
    stranger_share: float  # of out-of-scope messages: an estimate, from the guard
    plans: list[RulePlan]
    drawn: list[int] = []  # noqa: RUF012 - places in rows.jsonl
    labels: Labels = {}  # noqa: RUF012
    reused: Labels = {}  # noqa: RUF012 - the labels that an earlier audit gave
    checks: list[Check] = []  # noqa: RUF012
    aliases: Aliases = Field(NO_ALIASES, exclude=True)  # of today, by which its labels are read

    @property
    def all_labels(self) -> Labels:
        return _merged(self.reused, self.labels)

    def with_labels(self, labels: Labels) -> Self:
        """A new label replaces the earlier one for its row and question, and the others stay."""
        return self.model_copy(update={"labels": dict(sorted(_merged(self.labels, labels).items()))})

    def with_check(self, check: Check) -> Self:
        """A check that finds what the last one did is not kept twice."""
        repeats = self.checks and (self.checks[-1].version, self.checks[-1].looks) == (check.version, check.looks)
        return self if repeats else self.model_copy(update={"checks": [*self.checks, check]})

    def is_of(self, version: Version, thresholds: Thresholds) -> bool:
        """Whether that version gives the answers that were audited, and has the same rules to test."""
        own = self.version.model_hash, self.min_familiarity, self.limits
        return own == (version.model_hash, thresholds.min_familiarity, thresholds.limits)

    def waiting(self, question: str) -> int:
        """The rows that are drawn, and have no label for the question yet."""
        labels = self.all_labels
        return sum(question not in labels.get(place, {}) for place in self.drawn)


def _merged(old: Labels, new: Labels) -> Labels:
    return {place: old.get(place, {}) | new.get(place, {}) for place in old | new}
