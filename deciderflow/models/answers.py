"""A model's answers, and whether each may be acted on."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.questions import Question
from deciderflow.data.tables.table import is_empty_state
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Probabilities

Asked = tuple[JsonValue, Mapping[str, Question]]  # a state, and its questions by id
RECORDS_AT_ONCE = 4096
BRIEF_FIELDS = ("answer", "probability", "clears")  # those of an Answer that files and logs take


class Answer(NamedTuple):
    """The answer to one question. `clears` says that it may be acted on without a person."""

    answer: str  # the most probable option, as the user wrote it
    probability: float
    clears: bool
    probabilities: dict[str, float]
    unfamiliar: bool = False  # the state is unlike the training data, so the answer does not clear


def in_learnt_order(asked: Mapping[str, Question], learnt: Mapping[str, Question]) -> Mapping[str, Question]:
    """The model knows options by their letters, and a client may list them otherwise. None asked means all learnt."""
    known = {question.meaning: question for question in learnt.values()} if asked else {}

    def as_learnt(name: str, question: Question) -> Question:
        own = learnt.get(name)
        return own if own and own.meaning == question.meaning else known.get(question.meaning, question)

    return {name: as_learnt(name, question) for name, question in asked.items()} or learnt


def answer_all(scorer: Scorer, thresholds: Thresholds | None, records: Iterable[Asked]) -> Iterator[dict[str, Answer]]:
    """Streams: the answers of each record, in order."""
    pending, floor = iter(records), thresholds.min_familiarity if thresholds else None
    while chunk := list(islice(pending, RECORDS_AT_ONCE)):
        asked = [
            (state, thresholds.id_of(name, question) if thresholds else name, question)
            for state, questions in chunk
            for name, question in questions.items()
        ]
        scored = list(scorer.probabilities((state, question) for state, _, question in asked))
        familiar = scorer.familiar([(state, name) for state, name, _ in asked], floor)
        # A model is often sure of nothing at all, and not every model has a guard.
        familiar = [known and not is_empty_state(state) for known, (state, _, _) in zip(familiar, asked, strict=True)]
        answers = (
            _answer(question, found, bool(known and thresholds and thresholds.clears(name, question, found)), known)
            for (_, name, question), found, known in zip(asked, scored, familiar, strict=True)
        )
        yield from ({name: next(answers) for name in questions} for _, questions in chunk)


def _answer(question: Question, found: Probabilities, clears: bool, familiar: bool) -> Answer:
    best, by_name = int(found.argmax()), dict(zip(question.names, found.tolist(), strict=True))
    return Answer(question.label_of(question.names[best]), float(found[best]), clears, by_name, not familiar)
