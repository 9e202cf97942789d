"""Labels that stand in columns, for the questions in params.yaml."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import listed, normalise, quoted
from deciderflow.data.cells import Votes
from deciderflow.data.columns import Column, OptionOrder, label_question, oddities, read_choice, read_noul, read_score
from deciderflow.data.entries import Entry
from deciderflow.data.prompts import check_question
from deciderflow.data.records import NONE, Decision, FixedQuestions
from deciderflow.data.splits import Placed


class TableLabels:
    def __init__(self, placed: Iterable[Placed], data: DataParams, order: OptionOrder) -> None:
        self.notes: list[str] = []
        self.spellings: dict[str, dict[str, list[str]]] = {}
        self._questions: dict[str, Question] = {}
        self._names: dict[str, dict[str, str]] = {}  # by column and spelling
        self._labels: dict[str, list[str]] = {}  # of each multilabel
        for column in _survey(placed, data, order):
            self._settle(column, order)
        self.fixed = FixedQuestions(questions=self._questions, complete=True)

    def decisions(self, entry: Entry) -> Iterator[Decision]:
        for id, spellings in entry.labels.items():
            names = [self._names[id].get(spelling, NONE) for spelling in spellings]
            people = spellings.people if isinstance(spellings, Votes) else 1
            if id not in self._labels:
                yield _decision(id, self._questions[id], names, people)
            for label in self._labels.get(id, ()):
                yes = min(names.count(label), people)
                yield _decision(
                    f"{id}/{label}",
                    self._questions[f"{id}/{label}"],
                    ["true"] * yes + ["false"] * (people - yes),
                    people,
                )

    def _settle(self, column: Column, order: OptionOrder) -> None:
        id, params = column.id, column.params
        if not column.learnt:
            raise UserError(f"{column.key}: no training row has a label. Label some, or take the question out.")
        criteria = params.criteria
        if params.type == "noul":
            names = read_noul(column)
        elif params.type == "score":
            criteria, names = read_score(column)
        else:
            options, names = read_choice(column, order, self.notes)
            criteria = options if isinstance(criteria, dict) else list[JsonValue](options)
        self._names[id] = names
        self._note_spellings(column, names)
        self.notes += oddities(column, names) if params.type != "noul" and not params.criteria else []
        if params.type == "multilabel":
            self._add_labels(column, options)
            return
        if len(set(names.values())) < 2 or (params.type == "choice" and not params.criteria and len(options) < 2):
            raise UserError(
                f"{column.key}: every training row has the label {listed(column.classes())}. "
                "A model needs at least two classes: add rows of another, or take the question out."
            )
        self._add(column, id, Question(type=params.type, instructions=params.instructions, criteria=criteria))

    def _add_labels(self, column: Column, options: dict[str, JsonValue]) -> None:
        self._labels[column.id] = list(options)
        for label, description in options.items():
            self._add(column, f"{column.id}/{label}", label_question(column, label, description))
        if unasked := sorted(set(self._names[column.id].values()) - set(options)):
            self.notes.append(f"{column.id}: only test rows have {listed(unasked)}, so no question asks about that.")

    def _add(self, column: Column, id: str, question: Question) -> None:
        try:
            check_question(question)
        except ValueError as error:
            raise UserError(f"{column.key}: decider-ai refuses it ({error}). Mend it in params.yaml.") from None
        if self._questions.setdefault(id, question) is not question:
            raise UserError(f"{column.key}: two questions would have the id {quoted(id)}. Rename one.")

    def _note_spellings(self, column: Column, names: dict[str, str]) -> None:
        ways: dict[str, list[str]] = {}
        for spelling in sorted(names):
            ways.setdefault(names[spelling], []).append(spelling)
        self.spellings[column.id] = {name: spellings for name, spellings in ways.items() if len(spellings) > 1}
        for spellings in list(self.spellings[column.id].values())[:5]:
            self.notes.append(f"{column.id}: {listed(spellings)} are one class.")
        if column.params.type == "choice" and column.params.declared:
            options = column.params.declared
            for spelling in [each for each, name in names.items() if name not in options][:5]:
                self.notes.append(str(column.outside(spelling, options, " Until then it is an unknown case.")))


def _decision(id: str, question: Question, votes: list[str], people: int) -> Decision:
    """Where people disagree, the commonest answer is the label, and their shares are a soft one."""
    if people == 1 or len(counts := Counter(votes)) == 1:
        return Decision(id, question, votes[0])
    label, known = counts.most_common(1)[0][0], sum(counts[name] for name in question.names)
    return Decision(
        id, question, label, [counts[name] / known for name in question.names] if label in question.names else None
    )


def _survey(placed: Iterable[Placed], data: DataParams, order: OptionOrder) -> Iterable[Column]:
    columns = {id: Column(id, params) for id, params in data.questions.items()}
    # NONE is an ordinary label where the user, or an earlier run, has made it an option.
    ordinary = {
        id
        for id, params in data.questions.items()
        if params.positive or NONE in map(normalise, [*params.declared, *order.earlier(id)])
    }
    is_none = cache(lambda spelling: normalise(spelling) == NONE)
    for entry, split, _, _ in placed:
        for id, spellings in entry.labels.items():
            column = columns[id]
            for spelling in spellings:
                if is_none(spelling) and id not in ordinary:
                    continue
                if spelling not in column.ours:
                    column.first.setdefault(spelling, entry.place)
                    if entry.origin != "test":
                        column.ours[spelling] = entry.place
                if split != "test":
                    column.learnt[spelling] += 1
    return columns.values()
