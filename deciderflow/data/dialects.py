"""Labelled /v1/systemone records, which carry their own questions, in the four ways that other tools write them."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, nearest, normalise, quoted
from deciderflow.data.labels import TRUTH, as_number, find_option
from deciderflow.data.prompts import parse_question, question_of
from deciderflow.data.records import NONE, Decision, FixedQuestions
from deciderflow.data.tables.objects import decode
from deciderflow.data.tables.table import Row, Table, is_empty

ANSWER_KEYS = ("gold", "expected", "answers")
Label = tuple[str, str, list[float] | None]  # the question's key, the option's name, and the soft label
SUM_TOLERANCE = 0.05  # room for probabilities that were rounded to two decimals
# Each record may have new ids and options. Past this many, they are not kept apart.
MOST_NAMES = 1000


class NoQuestionsError(UserError):
    """A file was read as records, and has none. The remedy depends on the key that named it."""


def record_reader(table: Table) -> Callable[[Row], dict[str, Label]]:
    present = {normalise(name): name for name in table.columns}
    if "questions" not in present:
        raise NoQuestionsError(
            f"{table.name} has the columns {listed(table.columns, 40)}, and no `questions` of its own."
        )
    keys = [key for key in ("questions", *ANSWER_KEYS) if key in present]

    def read(row: Row) -> dict[str, Label]:
        questions, *answers = (_as_map(row.cells.get(present[key]), key, table.name, row.line) for key in keys)
        place = f"{table.name}, line {row.line}"
        for id in (id for given in answers for id in given if id not in questions and given[id] is not None):
            raise UserError(f"{place}: it labels {quoted(id)}, and asks only {listed(questions)}. Mend the id.")
        labels = {}
        for id, asked in questions.items():
            try:
                if asked is not None and (label := _label(asked, [given.get(id) for given in answers])):
                    labels[id] = label
            except ValueError as error:
                raise UserError(f"{place}, question {quoted(id)}: {error}. Mend or remove the record.") from None
        return labels

    return read


def question_reader(table: Table) -> Callable[[Row], dict[str, Question]]:
    """For records that need no labels."""
    column = table.column("questions")

    def read(row: Row) -> dict[str, Question]:
        questions = _as_map(row.cells.get(column), "questions", table.name, row.line)
        try:
            return {id: question_of(asked) for id, asked in questions.items() if asked is not None}
        except ValueError as error:
            raise UserError(f"{table.name}, line {row.line}: {error}. Mend or remove the record.") from None

    return read


def record_state_reader(table: Table, state: str | Sequence[str] | None) -> Callable[[Row], JsonValue]:
    """Tools that write `questions` as a string of JSON write the state so too. Any other text stays as it is."""
    state_of, questions = table.state_reader(state), table.column("questions")

    def read(row: Row) -> JsonValue:
        found = state_of(row)
        if not (isinstance(row.cells.get(questions), str) and isinstance(found, str) and found[0] in '{["'):
            return found
        try:
            json.loads(found)
        except (ValueError, RecursionError):
            return found
        return decode(found, 0, table.name, row.line)[0]

    return read


def _as_map(cell: JsonValue, key: str, name: str, line: int) -> dict[str, JsonValue]:
    if is_empty(cell):
        return {}
    found = decode(cell.strip(), 0, name, line)[0] if isinstance(cell, str) else cell
    if not isinstance(found, dict):
        raise UserError(f"{name}, line {line}: `{key}` must be an object whose keys are the questions' ids.")
    return found


def _label(asked: Any, answers: Sequence[JsonValue]) -> Label | None:
    question = question_of(asked)
    inline: JsonValue = {"label": asked.get("label"), "probabilities": asked.get("target")}
    found = [label for answer in (inline, *answers) if (label := _answer(question, answer))]
    if len(names := sorted({name for _, name, _ in found})) > 1:
        raise ValueError(f"it is labelled twice, with {listed(names)}")
    return max(found, key=lambda label: label[2] is not None, default=None)


def _answer(question: Question, answer: JsonValue) -> Label | None:
    hard, soft = answer, None
    if isinstance(answer, dict):
        hard = next((answer[key] for key in ("label", "choice") if not is_empty(answer.get(key))), None)
        soft = next((answer[key] for key in ("probabilities", "noul") if answer.get(key) is not None), None)
        if hard is None and soft is None and any(value is not None for value in answer.values()):
            raise ValueError(f"its answer has {listed(answer)}, and no `label`, `probabilities` or `noul`")
    if question.type == "noul" and isinstance(hard, float) and 0 < hard < 1:
        hard, soft = None, hard
    target = None if soft is None else _target(question, soft)
    if not is_empty(hard):
        return question.key, _option(question, hard), target
    return None if target is None else (question.key, question.names[target.index(max(target))], target)


def _option(question: Question, label: JsonValue) -> str:
    text, names = as_text(label), question.names
    if text in names:
        return text
    known = TRUTH if question.type == "noul" else dict(zip(names, names, strict=True))
    if question.type == "score" and as_number(text) is None:
        known = {question.label_of(name): name for name in names}
    if found := find_option(text, known) or find_option(text, {NONE: NONE}):
        return found
    if question.type == "score":
        raise ValueError(f"the label {quoted(text)} is no level: they count from 0 to {names[-1]}")
    raise ValueError(f"the label {quoted(text)} is no option. The nearest is {quoted(nearest(text, names))}")


def _target(question: Question, soft: Any) -> list[float]:
    if question.type == "noul" and isinstance(soft, int | float):
        soft = [1 - soft, soft]
    if isinstance(soft, dict):
        given = {_option(question, name): share for name, share in soft.items() if share is not None}
        soft = [given.get(name, 0) for name in question.names]
    if not isinstance(soft, list) or len(soft) != len(question.names):
        raise ValueError(f"the soft label {quoted(as_text(soft))} is no map from option to number")
    if not all(isinstance(share, int | float) and 0 <= share <= 1 for share in soft):
        raise ValueError("a soft label's probabilities must be numbers from 0 to 1")
    if abs((total := sum(soft)) - 1) > SUM_TOLERANCE:
        raise ValueError(f"its soft label sums to {total:.3g}, not to 1")
    return [share / total for share in soft]


class RecordLabels:
    """The questions that records carry, and which of them are the same in every record."""

    def __init__(self, labelled: Iterable[Mapping[str, Label]]) -> None:
        self.notes: list[str] = []
        self.spellings: dict[str, dict[str, list[str]]] = {}
        keys: dict[str, str | None] = {}  # None: the question varies
        asked: Counter[str] = Counter()
        first: dict[str, str] = {}
        overflow = varied = False
        for labels in labelled:
            for id, (key, label, target) in labels.items():
                if id not in keys and len(keys) == MOST_NAMES:
                    overflow = True
                    continue
                asked[id] += 1
                if keys.setdefault(id, key) != key:
                    keys[id] = None
                varied |= first.setdefault(id, label) != label or target is not None
        fixed = {id: parse_question(key) for id, key in keys.items() if key and asked[id] > 1}
        self.fixed = FixedQuestions(questions=fixed, complete=len(fixed) == len(keys) and not overflow)
        if self.fixed.complete and not varied:
            raise UserError(
                f"data.train: every record has the same label ({listed(first.values())}). "
                "A model needs at least two classes: add records of another."
            )

    @staticmethod
    def decisions(labels: Mapping[str, Label]) -> Iterator[Decision]:
        for id, (key, label, target) in labels.items():
            yield Decision(id, parse_question(key), label, target)
