"""Labels that stand in columns, for the questions in params.yaml."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from pydantic import JsonValue

from deciderflow.core.data.questions import Question
from deciderflow.core.data.records import NONE, Decision, FixedQuestions
from deciderflow.core.data.tables import Row, Table, is_empty, state_columns
from deciderflow.core.data.text import listed, normalise, quoted
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams, as_text
from deciderflow.core.prompts import check_question
from deciderflow.stages.prepare_data.columns import Column, label_question, read_choice, read_noul, read_score
from deciderflow.stages.prepare_data.entries import Entry
from deciderflow.stages.prepare_data.option_order import OptionOrder
from deciderflow.stages.prepare_data.splits import Placed


def label_columns(data: DataParams) -> dict[str, str]:
    return {id: params.column or id for id, params in data.questions.items()}


def cell_reader(table: Table, data: DataParams) -> Callable[[Row], dict[str, list[str]]]:
    """From a row to the labels of each question that it answers. Only a multilabel has more or fewer than one."""
    columns = [(id, table.column(name), data.questions[id]) for id, name in label_columns(data).items()]
    for id, column, _ in columns:
        if column in map(table.column, state_columns(data.state)):
            raise UserError(f"data.state holds {quoted(column)}, the answer to {quoted(id)}. Take it out of the state.")

    def read(row: Row) -> dict[str, list[str]]:
        labels = {}
        for id, column, params in columns:
            cell = row.cells.get(column)
            if is_empty(cell) and not params.empty_means_none:
                continue
            if isinstance(cell, dict):
                raise UserError(
                    f"{table.name}, line {row.line}: {quoted(column)} holds an object, not a label. Write each record "
                    'as one object, with its labels at the top (in pandas, `orient="records"`).'
                )
            if params.type == "multilabel":
                labels[id] = split_labels(cell, params.separator)
            elif isinstance(cell, list):
                raise UserError(
                    f"{table.name}, line {row.line}: {quoted(column)} holds {quoted(as_text(cell))}, not one label. "
                    f"For lists of labels, set `data.questions.{id}.type: multilabel`."
                )
            else:
                labels[id] = [as_text(cell)]
        return labels

    return read


def written_list(cell: JsonValue) -> list[JsonValue] | None:
    """A list, or one that JSON or pandas wrote into a cell of text."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = ast.literal_eval(cell.strip().replace("' '", "', '"))  # numpy leaves the commas out
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
        return [str(each) for each in cell] if isinstance(cell, list) else None
    return cell if isinstance(cell, list) else None


def split_labels(cell: JsonValue, separator: str) -> list[str]:
    parts = written_list(cell)
    text = re.sub(r"^\s*\[([^\[\]]*)\]\s*$", r"\1", as_text(cell))  # a list whose items have no quotes
    texts = text.split(separator) if parts is None else map(as_text, parts)
    return [text.strip() for text in texts if text.strip()]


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
            if id not in self._labels:
                yield Decision(id, self._questions[id], names[0])
            for label in self._labels.get(id, ()):
                yield Decision(f"{id}/{label}", self._questions[f"{id}/{label}"], "true" if label in names else "false")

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
