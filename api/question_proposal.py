"""The questions that `init` proposes for a user's columns of labels."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from deciderflow.core.data.labelling_tools import responses
from deciderflow.core.data.records import NONE
from deciderflow.core.data.tables import Table, is_empty
from deciderflow.core.data.text import listed, normalise, quoted
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import as_text
from deciderflow.core.prompts import MAX_LEVELS, MAX_OPTIONS
from deciderflow.stages.prepare_data.cells import NO_NUMBER, split_labels, written_list
from deciderflow.stages.prepare_data.columns import DECIMAL_COMMA, TRUTH, as_number

TYPES = ("choice", "noul", "score", "multilabel")
SCALES = [
    ["none", "very low", "low", "normal", "medium", "moderate", "high", "very high", "urgent", "critical"],
    ["very negative", "negative", "neutral", "positive", "very positive"],
]
# Numbers are as often the names of classes as they are levels, so only the column's name makes them a score.
RANKED = re.compile(r"(?<![a-z])(rating|score|star|level|grade|priority|severity|urgency|satisfaction|csat)s?(?![a-z])")


@dataclass
class _Cells:
    classes: dict[str, str] = field(default_factory=dict)
    lists: bool = False
    empty: bool = False

    def add(self, cell: JsonValue) -> None:
        items = written_list(cell)
        if is_empty(cell):
            self.empty = True
        elif items is not None and (len(items) != 1 or not as_text(cell).startswith(("['", '["'))):
            self.lists = True
        elif len(self.classes) <= MAX_OPTIONS and (text := as_text(items[0] if items else cell).strip()) != NONE:
            self.classes.setdefault(normalise(text), text)


def propose_questions(
    table: Table, labels: Sequence[str], types: Mapping[str, str], criteria: Sequence[str] | None
) -> dict[str, dict[str, Any]]:
    """`data.questions`. A choice needs no criteria, and then takes next week's new label by itself."""
    for column, type in types.items():
        if column not in labels or type not in TYPES:
            raise UserError(f"--type {column}={type}: write a --label column, `=`, and one of {', '.join(TYPES)}.")
    if criteria and len(labels) > 1:
        raise UserError(
            "--criteria is for one --label. Make the workspace with that one, and add the others in params.yaml."
        )
    columns = {label: (table.column(label, several=True), _Cells()) for label in labels}
    for row in table.rows:
        for column, cells in columns.values():
            for each in responses(row.cells.get(column)):
                cells.add(each)
    questions = {label: _question(label, cells, types.get(label)) for label, (column, cells) in columns.items()}
    for label, (column, _) in columns.items():
        if table.columns.count(column) > 1:
            questions[label] = _question(label, _Cells(lists=True), "multilabel")
    return {label: each | ({"criteria": list(criteria)} if criteria else {}) for label, each in questions.items()}


def _question(column: str, cells: _Cells, type: str | None) -> dict[str, Any]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column)
    subject, classes = normalise(spaced.removeprefix("responses.").removesuffix(".responses")), cells.classes
    separator = next((each for each in ";|,#" if _joins_labels(classes, each)), None)
    scale = next((each for each in SCALES if len(classes) > 2 and classes.keys() <= set(each)), None)
    match type or _type(column, subject, cells, separator, ordered=scale is not None):
        case "multilabel":
            question: dict[str, Any] = {"type": "multilabel", "instructions": f"Is {{label}} among the {subject}?"}
            question |= {"separator": separator} if separator else {}
            return question | ({"empty_means_none": False} if cells.empty else {})
        case "noul":
            prodigy = {"positive": "accept"} if classes.keys() == {"accept", "reject"} else {}
            return {"type": "noul", "instructions": f'Does "{subject}" apply?'} | prodigy
        case "score":
            levels = {"criteria": [classes[level] for level in scale if level in classes]} if scale else {}
            return {"type": "score", "instructions": f"What is the {subject}?"} | levels
    return {"type": "choice", "instructions": f"Which {subject} fits best?"}


def _type(column: str, subject: str, cells: _Cells, separator: str | None, *, ordered: bool) -> str:
    classes = cells.classes.keys()
    numbers = {as_number(each) for each in classes - NO_NUMBER}
    if cells.lists:
        return "multilabel"
    if classes <= TRUTH.keys():
        return "noul"
    if ordered or (RANKED.search(subject) and 1 < len(numbers) <= MAX_LEVELS and None not in numbers):
        return "score"
    if separator == "," and all(DECIMAL_COMMA.match(each) for each in classes):
        raise UserError(
            f"{quoted(column)} has labels such as {listed(classes, 2)}, which could be numbers or lists. "
            f"Say which: --type {shlex.quote(column)}=score, or =choice, or =multilabel."
        )
    return "multilabel" if separator else "choice"


def _joins_labels(cells: Collection[str], separator: str) -> bool:
    """The parts of joined labels recur in other company. Those of a name such as `Tax, VAT` do not."""
    split = [split_labels(cell, separator) for cell in cells]
    parts = Counter(part for each in split for part in set(each))
    joined = {part for each in split if len(each) > 1 for part in each}
    return len(joined) > 1 and sum(parts[part] > 1 for part in joined) >= 0.75 * len(joined)
