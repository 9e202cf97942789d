"""An open model of any kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from deciderflow.core.questions import Question
from deciderflow.data.prompts import served_temperature
from deciderflow.data.tables.schema import Schema
from deciderflow.stats.probabilities import Logits, Probabilities, probabilities

if TYPE_CHECKING:
    from deciderflow.models.sentences.guard import Guard

Request = tuple[JsonValue, Question]


class Scorer(ABC):
    """An open model."""

    config: Mapping[str, Any]  # with the temperatures; empty for a raw base
    precision: str
    runtime = "torch"
    guard: "Guard | None" = None
    schema = Schema()  # the columns that it reads as other than text

    @abstractmethod
    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        """Streams: one result for each request, in order."""

    @abstractmethod
    def input_tokens(self, state: JsonValue, questions: Iterable[Question]) -> int: ...

    def temperature(self, question: Question) -> float:
        return served_temperature(self.config, question, len(question.names))

    def probabilities(self, requests: Iterable[Request]) -> Iterator[Probabilities]:
        """As `logits`, at the model's temperatures, in the order of each question's `names`."""
        ahead, behind = tee(requests)
        last, temperature = None, 1.0
        for logits, (_, question) in zip(self.logits(ahead), behind, strict=True):
            if question is not last:
                last, temperature = question, self.temperature(question)
            yield probabilities(logits, temperature)

    def familiarity(self, asked: Sequence[tuple[JsonValue, str]]) -> list[float]:
        """How like the training data each state is, for the question with that id. With no guard, all are alike."""
        return self.guard.familiarity(asked).tolist() if self.guard and asked else [1.0] * len(asked)

    def familiar(self, asked: Sequence[tuple[JsonValue, str]], floor: float | None) -> list[bool]:
        """Whether each state passes the guard. With no floor, it holds back only what it cannot read."""
        if floor is None:
            return self.guard.readable([state for state, _ in asked]) if self.guard else [True] * len(asked)
        return [familiarity >= floor for familiarity in self.familiarity(asked)]

    def check(self, question: Question) -> None:  # noqa: B027 - most kinds answer anything
        """Raises UserError for a question that it cannot answer."""

    def in_other_layout(self) -> "Scorer | None":
        """None where prompts have no layout."""
        return None

    def affordable(self, requests: Sequence[Request], budget: int) -> int:
        """How many of the first requests fit a budget of computed tokens, and at least one."""
        return len(requests)
