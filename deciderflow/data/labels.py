"""The one parser of labels: from a cell to the labels that it spells, and from a spelling to an option.

`cell_reader` reads training files, from which the options are found. `label_columns` reads labels for a model whose
options are known already.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams, QuestionParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, nearest, normalise, quoted
from deciderflow.data.records import NONE
from deciderflow.data.tables.objects import responses
from deciderflow.data.tables.row_files import unescaped_cell
from deciderflow.data.tables.table import Row, Table, is_empty, open_table, state_columns

TRUTH = {
    **dict.fromkeys(["yes", "true", "y", "1", "1.0"], "true"),
    **dict.fromkeys(["no", "false", "n", "0", "0.0"], "false"),
}
FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
# In a column of numbers, these say "no answer".
NO_NUMBER = {"n/a", "na", "n.a.", "#n/a", "nan", "none", "null", "-", "?"}
LONGEST_LABEL = 80
DECIMAL_COMMA = re.compile(r"^\s*(-?\d+),(\d\d?)\s*$")


def as_number(text: str) -> float | None:
    try:
        number = float(DECIMAL_COMMA.sub(r"\1.\2", text.replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def find_option(text: str, options: Mapping[str, str]) -> str | None:
    """`options` maps spellings to names. The exact one wins, then one in another case, then the same number."""
    if text in options:
        return options[text]
    folded = {normalise(spelling): name for spelling, name in options.items()}
    for spelling in (text, as_text(as_number(text)) or text):
        if found := options.get(spelling.strip()) or folded.get(normalise(spelling)):
            return found
    return None


def ordered_levels(params: QuestionParams) -> dict[str, JsonValue]:
    levels = params.declared
    if isinstance(params.criteria, dict) and None not in map(as_number, levels):
        return dict(sorted(levels.items(), key=lambda level: as_number(level[0]) or 0))  # as /v1/systemone does
    return levels


class Votes(list[str]):
    """The labels of several people, one after the other."""

    people: int


def cell_reader(table: Table, data: DataParams) -> Callable[[Row], dict[str, list[str]]]:
    """From a row to the labels of each question that it answers."""
    columns = [
        (id, table.column(params.column or id, several=params.type == "multilabel"), params)
        for id, params in data.questions.items()
    ]
    for id, column, _ in columns:
        if column in map(table.column, state_columns(data.state)):
            raise UserError(f"data.state holds {quoted(column)}, the answer to {quoted(id)}. Take it out of the state.")
    noted = set()

    def read(row: Row) -> dict[str, list[str]]:
        labels: dict[str, list[str]] = {}
        for id, column, params in columns:
            cell = row.cells.get(column)
            if params.type == "score" and not params.criteria and normalise(as_text(cell)) in NO_NUMBER:
                if id not in noted:
                    noted.add(id)
                    table.notes.append(
                        f"{table.name}, line {row.line}: {quoted(as_text(cell))} is no level of {id}, "
                        "so such rows are unlabelled."
                    )
                continue
            try:
                answers = [found for given in responses(cell) if (found := read_cell(given, id, params)) is not None]
            except ValueError as problem:
                raise UserError(f"{table.name}, line {row.line}: {quoted(column)} holds {problem}") from None
            if len(answers) > 1:
                labels[id] = votes = Votes(label for answer in answers for label in dict.fromkeys(answer))
                votes.people = len(answers)
            elif answers:
                labels[id] = answers[0]
        return labels

    return read


@dataclass(frozen=True)
class LabelColumn:
    """Where one person labels a question of a trained model, or all the questions of a multilabel."""

    id: str
    params: QuestionParams
    options: dict[str, str]  # as each is spelt today: its name, or for a multilabel its question's id
    former: dict[str, str] = field(default_factory=dict)  # a multilabel's further ids, each with its label of today

    @property
    def name(self) -> str:
        return self.params.column or self.id

    @property
    def question(self) -> str | None:
        """None: a multilabel."""
        return None if self.params.type == "multilabel" else self.id

    @property
    def separator(self) -> str:
        return self.params.separator

    @property
    def questions(self) -> list[str]:
        """The ids of all that a label in it answers."""
        return [self.id] if self.question else list(dict.fromkeys([*self.options.values(), *self.former]))

    def labels(self, cell: JsonValue, place: str) -> dict[str, str]:
        """The option's name, by question id."""
        text = as_text(cell)
        try:
            spellings = [text] if text in self.options else read_cell(cell, self.id, self.params)
        except ValueError as problem:
            raise UserError(f"{place}: {quoted(self.name)} holds {problem}") from None
        if self.question:
            return {self.question: self._option(spellings[0] if spellings else text, place)}
        present = {self._option(spelling, place) for spelling in spellings or []}
        ids = {id: id for id in self.questions} | {id: self.options.get(now, "") for id, now in self.former.items()}
        return {id: str(now in present).lower() for id, now in ids.items()}

    def _option(self, text: str, place: str) -> str:
        usual = {NONE: NONE, **(TRUTH if self.params.type == "noul" else {})}
        for options in (self.options, usual):
            if found := find_option(text, options) or find_option(self.params.today(unescaped_cell(text)), options):
                return found
        raise UserError(
            f"{place}: {quoted(text)} is no option of {quoted(self.name)}. The nearest is "
            f"{quoted(nearest(text, self.options))}. Mend it, or write {NONE} if no option fits."
        )


def label_columns(root: Path, data: DataParams, questions: Mapping[str, Question]) -> list[LabelColumn]:
    """For a model that answers `questions`. Each has its options after the aliases, and those that `criteria` adds."""
    columns, left = [], dict(questions)
    for id, params in data.questions.items():
        if params.type == "multilabel":
            own = {name: params.today(name.removeprefix(f"{id}/")) for name in questions if name.startswith(f"{id}/")}
            labels = {label: f"{id}/{label}" for label in [*params.declared, *own.values()] if label != NONE}
            labels |= {label: name for name, label in own.items() if label != NONE}
            columns += [LabelColumn(id, params, labels, own)] if own else []
            left = {name: question for name, question in left.items() if name not in own}
        elif id in left:
            columns.append(_label_column(id, left.pop(id), params, _negative(root, data, id)))
    return columns + [_label_column(id, asked, QuestionParams(type=asked.type), None) for id, asked in left.items()]


def _label_column(id: str, question: Question, params: QuestionParams, negative: str | None) -> LabelColumn:
    spellings = list(map(question.label_of, question.names))
    if question.type == "noul":
        spellings = [negative, params.positive] if params.positive and negative else ["no", "yes"]
    elif question.type == "score":
        described = (ordered_levels(params), ordered_levels(QuestionParams(type="score", criteria=params.criteria)))
        spellings = next((list(levels) for levels in described if len(levels) == len(spellings)), spellings)
    # params.yaml may give the question another type by now.
    aliases = params.aliases if params.type == question.type else {}
    as_trained = QuestionParams(type=question.type, column=params.column, aliases=aliases)
    options = {name: name for name in params.declared} if params.type == question.type == "choice" else {}
    for spelling, name in zip(spellings, question.names, strict=True):
        if (today := as_trained.today(spelling)) != NONE or spelling == NONE:
            options.setdefault(today, today if question.type == "choice" else name)
    return LabelColumn(id, as_trained, options)


def _negative(root: Path, data: DataParams, id: str) -> str | None:
    """The other word of a noul with `positive`, which only the training data knows."""
    if (positive := data.questions[id].positive) is None:
        return None
    column = data.questions[id].column or id
    for name in data_files(root, data.train):
        table = open_table(root / name, [column], columns=data.columns)
        for word in (as_text(row.cells.get(table.column(column))).strip() for row in table.rows):
            if word and normalise(word) != normalise(positive):
                return word
    return None


def read_cell(cell: JsonValue, id: str, params: QuestionParams) -> list[str] | None:
    """The labels of one person, as they spelt them or as the aliases do. None: they gave no answer."""
    labels = _spellings(cell, id, params)
    return list(dict.fromkeys(map(params.today, labels))) if labels and params.aliases else labels


def _spellings(cell: JsonValue, id: str, params: QuestionParams) -> list[str] | None:
    if is_empty(cell) and not params.empty_means_none:
        return None
    if isinstance(cell, dict):
        raise ValueError(
            "an object, not a label. Name the label inside it by its path, as in `column.key`, or write each record "
            'as one object (in pandas, `orient="records"`).'
        )
    if params.type == "multilabel":
        return _multilabel(cell, id, params)
    text = as_text(cell)
    if (items := written_list(cell) if isinstance(cell, list) or text.startswith(("['", '["')) else None) is None:
        return [text]
    if len(items) > 1:
        raise ValueError(
            f"{quoted(text)}, not one label. For lists of labels, set `data.questions.{id}.type: multilabel`."
        )
    return [as_text(item) for item in items if not is_empty(item)] or None


def _multilabel(cell: JsonValue, id: str, params: QuestionParams) -> list[str]:
    labels, names = split_labels(cell, params.separator), list(params.written)
    if not _is_one_hot(labels) or set(labels) <= set(names):
        return labels
    if len(labels) == len(names):
        return [name for name, flag in zip(names, labels, strict=True) if FLAGS[flag.lower()]]
    if len(set(labels)) == len(labels) and not names:  # the labels 0 and 1
        return labels
    raise ValueError(
        f"{quoted(as_text(cell))}, a 0 or 1 for each position. Name the {len(labels)} positions in their order, "
        f"in `data.questions.{id}.criteria` (init: --criteria A,B,C)."
    )


def _is_one_hot(labels: Sequence[str]) -> bool:
    return len(labels) > 1 and all(label.lower() in FLAGS for label in labels)


def written_list(cell: JsonValue) -> list[JsonValue] | None:
    """A list, or one that JSON or pandas wrote into a cell of text."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            with warnings.catch_warnings(action="ignore"):
                cell = ast.literal_eval(cell.strip().replace("' '", "', '"))  # numpy leaves the commas out
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
        return list(map(str, cell)) if isinstance(cell, list) else None
    return cell if isinstance(cell, list) else None


def split_labels(cell: JsonValue, separator: str) -> list[str]:
    parts = written_list(cell)
    text = re.sub(r"^\s*\[([^\[\]]*)\]\s*$", r"\1", as_text(cell))  # a list whose items have no quotes
    between = "(?<=.)#(?=[^#])" if separator == "#" else re.escape(separator)  # C# keeps its own
    texts = re.split(between, text) if parts is None else map(as_text, parts)
    return [text.strip() for text in texts if text.strip()]
