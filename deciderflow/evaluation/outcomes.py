"""Decisions and how they were answered, as columns. Options may differ from one decision to the next."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.questions import Question
from deciderflow.data.records import UNKNOWN, Decision, Record, group_numbers
from deciderflow.stats.bootstrap import Values
from deciderflow.stats.probabilities import Probabilities

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Names = NDArray[np.object_]
LEAST_PROBABILITY = 1e-12  # as in decider.metrics


class Case(NamedTuple):
    record: Record
    decision: Decision
    group: int


def cases_of(records: Iterable[Record]) -> list[Case]:
    records = list(records)
    groups = group_numbers(records).tolist()
    return [
        Case(record, each, group) for record, group in zip(records, groups, strict=True) for each in record.decisions
    ]


def worded(question: Question | None, name: str) -> str:
    """An option as its reader knows it: a score's level with its description."""
    if question and question.type == "score" and isinstance(question.criteria, list) and name in question.names:
        return f"{name}: {question.criteria[int(name)]}"
    return name


def by_question(cases: Sequence[Case]) -> dict[str, Indices]:
    found = defaultdict(list)
    for index, case in enumerate(cases):
        found[case.decision.id].append(index)
    return {name: np.array(indices) for name, indices in found.items()}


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
        rows = [_outcome(case, each) for case, each in zip(cases, probabilities, strict=True)]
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
