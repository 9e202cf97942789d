"""Records as the rows that a network learns from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import TrainParams
from deciderflow.core.questions import Question
from deciderflow.data.prompts import Row
from deciderflow.data.records import UNKNOWN, Decision, Record


@dataclass(frozen=True, slots=True)
class Example:
    row: Row
    target: Sequence[float]
    weight: float


class ExampleWriter(Protocol):
    def rows(self, state: JsonValue, question: Question) -> list[Row]:
        """As the model is served."""

    def examples(self, records: Iterable[Record], seed: str) -> list[Example]:
        """The same seed gives the same examples."""


def decision_target(decision: Decision) -> Sequence[float]:
    return decision.target or decision.one_hot


def training_target(decision: Decision) -> Sequence[float]:
    """A state that fits no option teaches doubt."""
    options = len(decision.question.names)
    return [1 / options] * options if decision.answer == UNKNOWN else decision_target(decision)


def class_weights(records: Iterable[Record], params: TrainParams) -> dict[tuple[str, str], float]:
    if params.class_weights is None:
        return {}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for decision in record.decisions:
            counts[decision.id][decision.label] += 1
    if params.class_weights == "balanced":
        return {
            (question, label): labels.total() / (len(labels) * count)
            for question, labels in counts.items()
            for label, count in labels.items()
        }
    weights = {(question, label): w for question, given in params.class_weights.items() for label, w in given.items()}
    for question, label in weights:
        if not counts[question][label]:
            known = sorted(counts[question]) or sorted(name for name, labels in counts.items() if labels)
            raise UserError(
                f"train.class_weights.{question}.{label} matches no training row. Use one of: {', '.join(known)}."
            )
    return weights
