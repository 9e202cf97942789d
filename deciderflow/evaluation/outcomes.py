"""Decisions and how they were answered, as columns. Options may differ from one decision to the next."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.core.questions import Question
from deciderflow.data.records import UNKNOWN, Decision, Record, group_numbers
from deciderflow.stats.bootstrap import Flags, Indices, Values
from deciderflow.stats.probabilities import Logits, Probabilities, probabilities

Names = NDArray[np.object_]
LEAST_PROBABILITY = 1e-12  # as in decider.metrics


class Case(NamedTuple):
    record: Record
    decision: Decision
    group: int

    @property
    def request(self) -> tuple[JsonValue, Question]:
        return self.record.state, self.decision.question


def cases_of(records: Iterable[Record]) -> list[Case]:
    records = list(records)
    grouped = zip(records, group_numbers(records).tolist(), strict=True)
    return [Case(record, decision, group) for record, group in grouped for decision in record.decisions]


def worded(question: Question | None, name: str) -> str:
    """An option as its reader knows it: a score's level with its description."""
    if question and question.type == "score" and isinstance(question.criteria, list) and name in question.names:
        return f"{name}: {question.criteria[int(name)]}"
    return name


@dataclass(frozen=True)
class Outcomes:
    """NaN stands where a value does not apply."""

    group: Indices
    type: Names
    label: Names
    answer: Names
    correct: Flags
    known: Flags  # the label is among the options
    confidence: Values  # the answer's probability
    nll: Values
    brier: Values
    yes: Values  # a noul's probability of true
    distance: Values  # from a score's expected level to its label

    @classmethod
    def of(cls, cases: Sequence[Case], probabilities: Iterable[Probabilities]) -> "Outcomes":
        rows = [_outcome(case, found) for case, found in zip(cases, probabilities, strict=True)]
        types = (np.intp, object, object, object, bool, bool, float, float, float, float, float)
        return cls(*(np.array([row[column] for row in rows], dtype=kind) for column, kind in enumerate(types)))

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, chosen: Indices | Flags) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def one_for_each_group(self) -> "Outcomes":
        """Independent decisions, drawn with no regard to labels or answers."""
        order = np.random.default_rng(0).permutation(len(self))
        return self[order[np.unique(self.group[order], return_index=True)[1]]]


def _outcome(case: Case, probabilities: Probabilities) -> tuple[Any, ...]:
    question, label, right = case.decision.question, case.decision.label, case.decision.answer
    chosen, known = int(probabilities.argmax()), right != UNKNOWN
    nll = -np.log(max(probabilities[right], LEAST_PROBABILITY)) if known else np.nan
    brier = probabilities @ probabilities - 2 * probabilities[right] + 1 if known else np.nan
    yes = probabilities[1] if question.type == "noul" else np.nan
    scored = known and question.type == "score"
    distance = abs(probabilities @ np.arange(len(probabilities)) - right) if scored else np.nan
    answered = (question.names[chosen], chosen == right, known, probabilities[chosen])
    return case.group, question.type, label, *answered, nll, brier, yes, distance


@dataclass(frozen=True)
class Scored:
    """Decisions that the model did not learn, as it read them."""

    cases: Sequence[Case]
    logits: Sequence[Logits]
    temperatures: Sequence[float]
    familiar: Sequence[bool] | None = None  # whether each passes the guard

    @cached_property
    def probabilities(self) -> list[Probabilities]:
        return list(map(probabilities, self.logits, self.temperatures))

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.cases, self.probabilities)

    @cached_property
    def uncalibrated(self) -> Outcomes:
        return Outcomes.of(self.cases, map(probabilities, self.logits))

    @cached_property
    def questions(self) -> dict[str, Indices]:
        found = defaultdict(list)
        for index, case in enumerate(self.cases):
            found[case.decision.id].append(index)
        return {name: np.array(indices) for name, indices in found.items()}

    @cached_property
    def guarded(self) -> Outcomes:
        """With no confidence where the guard holds an answer back."""
        passes = True if self.familiar is None else np.array(self.familiar, bool)
        return replace(self.outcomes, confidence=self.outcomes.confidence * passes)

    def of(self, question: str, *, guarded: bool = False) -> Outcomes:
        return (self.guarded if guarded else self.outcomes)[self.questions.get(question, np.array([], dtype=int))]
