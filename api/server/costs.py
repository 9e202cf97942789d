"""A request's work, in pieces small enough to take turns. A cost is roughly the bytes that the model reads."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic_core import to_json

from deciderflow.api.model import Model
from deciderflow.core.data.questions import Question
from deciderflow.models.answers import Asked

BYTES_PER_TOKEN = 5
ANSWER_COST = 16
QUESTIONS_TOGETHER = 1024  # the cost up to which a record's questions are never parted


class Piece(NamedTuple):
    record: int  # its place in the request
    asked: Asked  # that record's state, with some of its questions
    cost: int


def pieces(model: Model, records: Iterable[Asked]) -> Iterator[Piece]:
    """Each piece reads its state anew, so questions are parted only once they cost more than the state does."""
    for place, (state, questions) in enumerate(records):
        text = to_json(state)
        read = min(len(text), BYTES_PER_TOKEN * model.max_state_tokens)
        # An object is written out whole for each question, which takes time by its bytes and more by its items.
        writing = 0 if isinstance(state, str) else len(text) // 8192 + text.count(b",") // 16
        once, again = (0, read) if model.layout == "schema_first" else (read, 0)
        group: dict[str, Question] = {}
        cost = 0
        for name, question in questions.items():
            # An encoder reads no question, and a trained schema is kept from the last request.
            is_read = model.layout == "state_first" or (model.layout and not model.has_learnt(question))
            own = ANSWER_COST + again + writing + (len(question.key) if is_read else 0)
            if group and cost + own > max(once, QUESTIONS_TOGETHER):
                yield Piece(place, (state, group), once + cost)
                group, cost = {}, 0
            group[name] = question
            cost += own
        yield Piece(place, (state, group), once + cost)
