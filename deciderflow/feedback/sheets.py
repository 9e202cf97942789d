"""A sheet for a person to label: the state's columns, and an empty column for each question, named as in training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import replacing
from deciderflow.core.params.data import DataParams, QuestionParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, nearest, normalise, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.cells import split_labels
from deciderflow.data.columns import TRUTH, as_number, ordered_levels
from deciderflow.data.records import NONE
from deciderflow.data.tables.row_files import CELL_CHARACTERS, JSON_LINES, NOT_IN_XML, Rows, stream_rows, unescaped_cell
from deciderflow.data.tables.table import Row, State, is_empty, open_table, state_columns
from deciderflow.models.answers import label_of


class Choices(NamedTuple):
    options: list[str]
    strict: bool  # a cell holds one of them, and nothing else


def write_sheet(path: Path, columns: Sequence[str], choices: Mapping[str, Choices], rows: Rows) -> None:
    """The first of `columns` is an id. Each of `choices` becomes an empty column, in a workbook with a drop-down."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".xlsx":
            _write_workbook(draft, columns, choices, rows)
            return
        # Excel reads UTF-8 only after a byte order mark.
        with draft.open("w", encoding="utf-8" if suffix in JSON_LINES else "utf-8-sig", newline="") as stream:
            stream_rows(stream, suffix, [*columns, *choices], ({**row, **dict.fromkeys(choices)} for row in rows))


def _write_workbook(path: Path, columns: Sequence[str], choices: Mapping[str, Choices], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book: Any = Workbook()
    sheet, lists, wrapped = book.active, book.create_sheet("options"), Alignment(wrap_text=True, vertical="top")
    sheet.title, sheet.freeze_panes, lists.sheet_state = "labels", "A2", "hidden"

    def put(target: Any, line: int, column: int, text: str) -> None:
        """As text, whatever it looks like, and so is what is typed there."""
        cell = target.cell(line, column, NOT_IN_XML.sub(" ", text)[:CELL_CHARACTERS] or None)
        cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped

    header = [*columns, *choices]
    for line, row in enumerate([dict(zip(header, header, strict=True)), *rows], 1):
        for column, name in enumerate(header, 1):
            put(sheet, line, column, as_text(row.get(name)))
    for column, name in enumerate(header, 1):
        letter = get_column_letter(column)
        sheet.cell(1, column).font = Font(bold=True)
        sheet.column_dimensions[letter].width = 14 if column == 1 else 30 if name in choices else 80
        if name in choices:
            options, strict = choices[name]
            for line, option in enumerate(options, 1):
                put(lists, line, column, option)
            source = f"options!${letter}$1:${letter}${len(options)}"
            menu = DataValidation(type="list", formula1=source, allow_blank=True, showErrorMessage=strict)
            menu.errorStyle = "warning"  # a new class may be typed in
            menu.add(f"{letter}2:{letter}{max(2, sheet.max_row)}")
            sheet.add_data_validation(menu)
    book.save(path)


ID_COLUMN = "sheet_id"


@dataclass(frozen=True)
class LabelColumn:
    name: str
    options: dict[str, str]  # as the training file spells each: its name, or for a multilabel its question's id
    question: str | None  # None: a multilabel
    separator: str = ","
    also: Mapping[str, str] = field(default_factory=dict)  # other spellings

    def labels(self, cell: JsonValue, place: str) -> dict[str, str]:
        """By question id."""
        if self.question:
            return {self.question: self._option(as_text(cell), place)}
        present = {self._option(each, place) for each in split_labels(cell, self.separator)}
        return {id: str(id in present).lower() for id in self.options.values()}

    def _option(self, text: str, place: str) -> str:
        known = {normalise(each): name for each, name in {NONE: NONE, **self.also, **self.options}.items()}
        for spelling in (text, unescaped_cell(text), as_text(as_number(text))):
            if spelling.strip() in self.options or normalise(spelling) in known:
                return self.options.get(spelling.strip()) or known[normalise(spelling)]
        raise UserError(
            f"{place}: {quoted(text)} is no option of {quoted(self.name)}. The nearest is "
            f"{quoted(nearest(text, self.options))}. Mend it, or write {NONE} if no option fits."
        )


class FilledRow(NamedTuple):
    place: str
    id: str
    state: JsonValue
    cells: dict[str, JsonValue]  # the labels that are filled in, by column


@dataclass(frozen=True)
class Sheet:
    state: State
    columns: list[LabelColumn]

    @classmethod
    def of(cls, workspace: Workspace, data: DataParams, state: State, questions: Mapping[str, Question]) -> "Sheet":
        """For a model that reads `state` and answers `questions`."""
        columns, left = [], dict(questions)
        for id, params in data.questions.items():
            if params.type == "multilabel":
                labels = {name.removeprefix(f"{id}/"): name for name in questions if name.startswith(f"{id}/")}
                columns += [LabelColumn(params.column or id, labels, None, params.separator)] if labels else []
                left = {name: each for name, each in left.items() if name not in labels.values()}
            elif id in left:
                columns.append(_column(id, left.pop(id), params, _negative(workspace, data, id)))
        return cls(state, [*columns, *(_column(id, question, None, None) for id, question in left.items())])

    def cells(self, state: JsonValue) -> dict[str, JsonValue]:
        names = state_columns(self.state)
        if isinstance(self.state, list) and isinstance(state, dict) and state.keys() <= set(names):
            return {name: state.get(name) for name in names}
        return dict.fromkeys(names) | {names[0]: state}

    def write(self, path: Path, states: Mapping[str, JsonValue]) -> None:
        """`states` are by their id."""
        choices = {each.name: Choices([*each.options, NONE], strict=each.question is not None) for each in self.columns}
        rows = [{ID_COLUMN: id, **self.cells(state)} for id, state in states.items()]
        write_sheet(path, [ID_COLUMN, *state_columns(self.state)], choices, rows)

    def read(self, path: Path) -> Iterator[FilledRow]:
        """The rows with a label. A column may be missing, where nobody labelled it."""
        table = open_table(path, [*state_columns(self.state), *(each.name for each in self.columns)])
        present = set(map(normalise, table.columns))
        columns = {each.name: table.column(each.name) for each in self.columns if normalise(each.name) in present}
        if not columns:
            table.column(self.columns[0].name)
        state_of, ids = table.state_reader(self.state), table.column(ID_COLUMN) if ID_COLUMN in present else ""
        for row in table.rows:
            cells = {name: unescaped_cell(each) if isinstance(each, str) else each for name, each in row.cells.items()}
            if filled := {name: cells[column] for name, column in columns.items() if not is_empty(cells.get(column))}:
                state = state_of(Row(row.line, cells))
                yield FilledRow(f"{path}, line {row.line}", as_text(cells.get(ids)).strip(), state, filled)

    def labels(self, row: FilledRow) -> dict[str, str]:
        found = (each.labels(row.cells[each.name], row.place) for each in self.columns if each.name in row.cells)
        return {id: label for each in found for id, label in each.items()}

    def instructions(self) -> str:
        lists = [f"{each.name}, put `{each.separator}` between labels" for each in self.columns if not each.question]
        return f"Write {NONE} where no option fits." + "".join(f" In {each}." for each in lists)


def _column(id: str, question: Question, params: QuestionParams | None, negative: str | None) -> LabelColumn:
    name, spellings = (params and params.column) or id, [label_of(question, each) for each in question.names]
    if question.type == "noul":
        spellings = [negative, params.positive] if params and params.positive and negative else ["no", "yes"]
    elif question.type == "score" and params and len(params.declared) == len(spellings):
        spellings = list(ordered_levels(params))
    options = dict(zip(spellings, question.names, strict=True))
    return LabelColumn(name, options, id, also=TRUTH if question.type == "noul" else {})


def _negative(workspace: Workspace, data: DataParams, id: str) -> str | None:
    """The other word of a noul with `positive`, which only the training data knows."""
    if (positive := data.questions[id].positive) is None:
        return None
    column = data.questions[id].column or id
    for name in data_files(workspace.root, data.train):
        table = open_table(workspace.root / name, [column], columns=data.columns)
        for word in (as_text(row.cells.get(table.column(column))).strip() for row in table.rows):
            if word and normalise(word) != normalise(positive):
                return word
    return None
