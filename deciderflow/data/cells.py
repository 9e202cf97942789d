"""The labels in a cell: one, a list, or several people's."""

import ast
import re
import warnings
from collections.abc import Callable, Sequence

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams, QuestionParams
from deciderflow.core.text import as_text, normalise, quoted
from deciderflow.data.tables.labelling_tools import responses
from deciderflow.data.tables.table import Row, Table, is_empty, state_columns

FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
NO_NUMBER = {
    "n/a",
    "na",
    "n.a.",
    "#n/a",
    "nan",
    "none",
    "null",
    "-",
    "?",
}  # in a column of numbers, these say "no answer"


class Votes(list[str]):
    """The labels of several people, one after the other."""

    people: int


def label_columns(data: DataParams) -> dict[str, str]:
    return {id: params.column or id for id, params in data.questions.items()}


def cell_reader(table: Table, data: DataParams) -> Callable[[Row], dict[str, list[str]]]:
    """From a row to the labels of each question that it answers."""
    columns = [
        (id, table.column(name, several=data.questions[id].type == "multilabel"), data.questions[id])
        for id, name in label_columns(data).items()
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
                answers = [found for each in responses(cell) if (found := _labels(each, id, params)) is not None]
            except ValueError as problem:
                raise UserError(f"{table.name}, line {row.line}: {quoted(column)} holds {problem}") from None
            if len(answers) > 1:
                labels[id] = votes = Votes(label for each in answers for label in dict.fromkeys(each))
                votes.people = len(answers)
            elif answers:
                labels[id] = answers[0]
        return labels

    return read


def _labels(cell: JsonValue, id: str, params: QuestionParams) -> list[str] | None:
    """Of one person. None: they gave no answer."""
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
    return [as_text(each) for each in items if not is_empty(each)] or None


def _multilabel(cell: JsonValue, id: str, params: QuestionParams) -> list[str]:
    labels, names = split_labels(cell, params.separator), list(params.declared)
    if not is_one_hot(labels) or set(labels) <= set(names):
        return labels
    if len(labels) == len(names):
        return [name for name, flag in zip(names, labels, strict=True) if FLAGS[flag.lower()]]
    if len(set(labels)) == len(labels) and not names:  # the labels 0 and 1
        return labels
    raise ValueError(
        f"{quoted(as_text(cell))}, a 0 or 1 for each position. Name the {len(labels)} positions in their order, "
        f"in `data.questions.{id}.criteria` (init: --criteria A,B,C)."
    )


def is_one_hot(labels: Sequence[str]) -> bool:
    return len(labels) > 1 and all(each.lower() in FLAGS for each in labels)


def written_list(cell: JsonValue) -> list[JsonValue] | None:
    """A list, or one that JSON or pandas wrote into a cell of text."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            with warnings.catch_warnings(action="ignore"):
                cell = ast.literal_eval(cell.strip().replace("' '", "', '"))  # numpy leaves the commas out
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
        return [str(each) for each in cell] if isinstance(cell, list) else None
    return cell if isinstance(cell, list) else None


def split_labels(cell: JsonValue, separator: str) -> list[str]:
    parts = written_list(cell)
    text = re.sub(r"^\s*\[([^\[\]]*)\]\s*$", r"\1", as_text(cell))  # a list whose items have no quotes
    between = "(?<=.)#(?=[^#])" if separator == "#" else re.escape(separator)  # C# keeps its own
    texts = re.split(between, text) if parts is None else map(as_text, parts)
    return [text.strip() for text in texts if text.strip()]
