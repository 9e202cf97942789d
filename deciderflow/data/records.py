"""Prepared records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.core.files import StoredFile
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace

UNKNOWN = -1
NONE = "(none)"  # the label of a state that fits no option
FEW_LABELS = 100  # with fewer, a model leans on the options' names and the pool
MODEL_WEIGHT = 0.1  # of a language model's label, beside a person's


class FixedQuestions(StoredFile):
    """out/data/questions.json: the questions that are the same in every record that asks them."""

    questions: dict[str, Question]
    complete: bool  # no record asks any other


@dataclass(frozen=True, slots=True)
class Decision:
    id: str
    question: Question
    label: str  # one of `question.names`, unless it is NONE, or an unknown case in the test set
    target: Sequence[float] | None = None  # a soft label, by option

    @property
    def answer(self) -> int:
        """The label's place among the options, or UNKNOWN."""
        return self.question.names.index(self.label) if self.label in self.question.names else UNKNOWN

    @property
    def one_hot(self) -> list[float]:
        return [float(name == self.label) for name in self.question.names]


@dataclass(frozen=True, slots=True)
class Record:
    state: JsonValue
    decisions: Sequence[Decision]  # only the labelled ones
    group: str = ""  # equal for records that are not independent, and so share a split
    source: str = ""
    line: int = 0
    weight: float = 1


def fixed_questions(workspace: Workspace) -> FixedQuestions:
    return FixedQuestions.read(workspace.data / "questions.json")


def model_labelled(pool: Iterable[Record]) -> list[Record]:
    """Those of a prepared pool that a language model has labelled. They come first in it."""
    return [replace(record, weight=MODEL_WEIGHT) for record in takewhile(lambda record: record.decisions, pool)]


def group_numbers(records: Iterable[Record]) -> NDArray[np.intp]:
    """Equal for records that are not independent."""
    groups: dict[str | int, int] = {}
    return np.array(
        [groups.setdefault(record.group or index, len(groups)) for index, record in enumerate(records)], np.intp
    )


def random_subset(count: int, limit: int | None, seed: int) -> NDArray[np.int64]:
    if limit is None or limit >= count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, limit, replace=False))
