"""A model's answers, and whether each may be acted on."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.artifacts.thresholds import Thresholds
from deciderflow.core.data.questions import Question
from deciderflow.core.params.data import as_text
from deciderflow.models.interface import Scorer

Asked = tuple[JsonValue, Mapping[str, Question]]  # a state, and its questions by id
RECORDS_AT_ONCE = 4096


class Answer(NamedTuple):
    """The answer to one question. `clears` says that it may be acted on without a person."""

    answer: str  # the most probable option, as `label_of` words it
    probability: float
    clears: bool
    probabilities: dict[str, float]
    unfamiliar: bool = False  # the state is unlike the training data, so the answer does not clear


def in_learnt_order(asked: Mapping[str, Question], learnt: Mapping[str, Question]) -> Mapping[str, Question]:
    """The model knows options by their letters, and a client may list them otherwise. None asked means all learnt."""
    same = {name for name, each in asked.items() if name in learnt and each.meaning == learnt[name].meaning}
    return {name: learnt[name] if name in same else each for name, each in asked.items()} or learnt


def label_of(question: Question, name: str) -> str:
    """An option as the user wrote it: a score's level by its words, since its number counts from 0."""
    if question.type == "score" and isinstance(question.criteria, list) and name in question.names:
        return as_text(question.criteria[int(name)])
    return name


def answer_all(scorer: Scorer, thresholds: Thresholds | None, records: Iterable[Asked]) -> Iterator[dict[str, Answer]]:
    """Streams: the answers of each record, in order."""
    pending, floor = iter(records), thresholds.min_familiarity if thresholds else None
    while chunk := list(islice(pending, RECORDS_AT_ONCE)):
        scored = iter(list(scorer.probabilities((state, each) for state, asked in chunk for each in asked.values())))
        familiar = iter(scorer.familiar([(state, name) for state, asked in chunk for name in asked], floor))
        for _, questions in chunk:
            answers = {}
            for name, question in questions.items():
                found, known = next(scored), bool(next(familiar))
                clears = known and thresholds is not None and thresholds.clears(name, question, found)
                by_name = dict(zip(question.names, found.tolist(), strict=True))
                label = label_of(question, question.names[int(found.argmax())])
                answers[name] = Answer(label, float(found.max()), clears, by_name, not known)
            yield answers
