"""A sheet for a person to label: the state's columns, and an empty column for each question, named as in training.

Each row has an id, by which its state comes back as it was, whatever a spreadsheet has done to the text.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import replacing
from deciderflow.core.formats.audit import Audit, Labels
from deciderflow.core.formats.versions import MANIFEST_FILE, Manifest
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, normalise, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.labels import LabelColumn, label_columns
from deciderflow.data.records import NONE
from deciderflow.data.tables.row_files import CELL_CHARACTERS, JSON_LINES, NOT_IN_XML, Rows, stream_rows, unescaped_cell
from deciderflow.data.tables.table import Row, State, Table, is_empty, open_table, state_columns
from deciderflow.feedback.destinations import FOREIGN, check_destination
from deciderflow.feedback.store import audit_rows, kept_labels, read_audits, suggested_states
from deciderflow.models.folder import ModelFolder

ID_COLUMN = "sheet_id"
AUDIT_ID, SUGGESTION_ID = re.compile(r"audit-(\d{1,9})-\d{1,9}"), re.compile("row-[0-9a-f]{16}")
CHECK_PREFIX = "check-"  # before a decision's id, so that no spreadsheet takes that for a number
NOT_NEEDED = "(not needed)"
MOST_ALTERED = 9  # rows; where more than this many all differ from their ids' texts, the ids are another workspace's


def audit_id(audit: Audit, place: int) -> str:
    return f"audit-{audit.number}-{place}"


def suggestion_id(state: JsonValue) -> str:
    """It follows from the state, so a clone of the workspace can tell whether a text is unaltered."""
    return f"row-{state_key(state):016x}"


def is_filled(cell: JsonValue) -> bool:
    return not is_empty(cell) and cell != NOT_NEEDED


class FilledRow(NamedTuple):
    place: str
    id: str
    state: JsonValue
    cells: dict[str, JsonValue]  # the labels that are filled in, by column

    @property
    def audit(self) -> int | None:
        """The one that its id names."""
        return int(found[1]) if (found := AUDIT_ID.fullmatch(self.id)) else None


@dataclass(frozen=True)
class Sheet:
    state: State
    columns: list[LabelColumn]

    @classmethod
    def of(cls, workspace: Workspace, data: DataParams, state: State, questions: Mapping[str, Question]) -> "Sheet":
        """For a model that reads `state` and answers `questions`."""
        return cls(state, label_columns(workspace.root, data, questions))

    @classmethod
    def to_audit(cls, workspace: Workspace, version: ModelFolder) -> "Sheet":
        """With the columns that a version was trained on, whatever params.yaml says by now."""
        state = Manifest.read(version.path / MANIFEST_FILE).state
        return cls.of(workspace, given_params(workspace).data, state, version.questions)

    @property
    def header(self) -> list[str]:
        """Two questions may share a column."""
        return [ID_COLUMN, *state_columns(self.state), *dict.fromkeys(column.name for column in self.columns)]

    def cells(self, state: JsonValue) -> dict[str, JsonValue]:
        names = state_columns(self.state)
        if isinstance(self.state, list) and isinstance(state, dict) and state.keys() <= set(names):
            return {name: state.get(name) for name in names}
        return dict.fromkeys(names) | {names[0]: state}

    def write(self, path: Path, states: Mapping[str, JsonValue], spared: Mapping[str, Collection[str]] = {}) -> None:
        """`states` are by their id, and so are the columns that need no label."""
        suffix, empty = path.suffix.lower(), dict.fromkeys(column.name for column in self.columns)
        rows = [
            {ID_COLUMN: id, **self.cells(state), **empty, **dict.fromkeys(spared.get(id, ()), NOT_NEEDED)}
            for id, state in states.items()
        ]
        with replacing(path) as draft:
            if suffix == ".xlsx":
                _write_workbook(draft, self, rows)
                return
            # Excel reads UTF-8 only after a byte order mark.
            with draft.open("w", encoding="utf-8" if suffix in JSON_LINES else "utf-8-sig", newline="") as stream:
                stream_rows(stream, suffix, self.header, rows)

    def read(self, path: Path) -> list[FilledRow]:
        """The rows with a label. A column may be missing, where nobody labelled it."""
        table, names = open_table(path, self.header[1:]), [column.name for column in self.columns]
        present = set(map(normalise, table.columns))
        columns = {name: table.column(name) for name in names if normalise(name) in present}
        if not columns:
            table.column(names[0])  # for its error, which names the nearest
        state_of, ids = table.state_reader(self.state), table.column(ID_COLUMN) if ID_COLUMN in present else ""
        found = []
        for row in table.rows:
            cells = {name: unescaped_cell(cell) if isinstance(cell, str) else cell for name, cell in row.cells.items()}
            if filled := {name: cells[column] for name, column in columns.items() if is_filled(cells.get(column))}:
                state = state_of(Row(row.line, cells))
                found.append(FilledRow(f"{path}, line {row.line}", as_text(cells.get(ids)).strip(), state, filled))
        return found

    def labels(self, row: FilledRow) -> dict[str, str]:
        """By question id."""
        filled = (column for column in self.columns if column.name in row.cells)
        found = (column.labels(row.cells[column.name], row.place) for column in filled)
        return {id: label for labels in found for id, label in labels.items()}

    def instructions(self) -> str:
        lists = (column for column in self.columns if not column.question)
        hints = "".join(f" In {column.name}, put `{column.separator}` between labels." for column in lists)
        return f"Write {NONE} where no option fits.{hints}"

    def unfilled(self, path: Path) -> UserError:
        columns = listed(column.name for column in self.columns)
        return UserError(f"{path} has no labels yet. Fill in {columns}, and save it.")


class _Originals:
    """The states that went out on sheets, by their ids."""

    def __init__(self, sheet: Sheet, states: Mapping[str, JsonValue]) -> None:
        self.states, self._sheet = states, sheet
        self._ids = {self._key(state): id for id, state in states.items()}

    def id_of(self, row: FilledRow) -> str | None:
        """The state is what the person read. The id serves where a spreadsheet has changed it, as 007 to 7."""
        return self._ids.get(self._key(row.state), row.id if row.id in self.states else None)

    def recognise(self, rows: Sequence[FilledRow]) -> bool:
        if any(self._key(row.state) in self._ids for row in rows):
            return True
        return len(rows) <= MOST_ALTERED and any(row.id in self.states for row in rows)

    def _key(self, state: JsonValue) -> int:
        return state_key(self._sheet.cells(state))


def read_audit_sheet(workspace: Workspace, file: Path, stand_in: ModelFolder) -> tuple[Audit, Sheet, Labels]:
    """The newest audit that drew the file's rows, and their labels. A drawn sheet that is still empty has none.

    `stand_in` gives the columns for an audit whose own version is not here.
    """
    for audit, sheet, filled in _readings(workspace, file, stand_in):
        if not filled:
            if ID_COLUMN not in open_table(file, [ID_COLUMN]).columns:
                raise sheet.unfilled(file)
            return audit, sheet, {}
        if len(numbers := sorted({row.audit for row in filled if row.audit is not None})) > 1:
            raise UserError(f"{file} mixes the rows of audits {numbers[0]} and {numbers[1]}. Give each its own file.")
        if numbers == [audit.number] or not any(row.id for row in filled):  # a sheet may have lost its ids
            drawn = _drawn(workspace, audit, sheet)
            if drawn.recognise(filled) and (numbers or all(map(drawn.id_of, filled))):
                return audit, sheet, _labels_by_place(audit, sheet, drawn, filled)
    raise UserError(
        f"{file} is from no `deciderflow audit draw` of this workspace, and only a random draw can certify. "
        "`deciderflow add` can still train on it."
    )


def with_original_states(workspace: Workspace, sheet: Sheet, rows: Sequence[FilledRow]) -> Iterator[FilledRow]:
    """As they were before a spreadsheet had them. A row that came from no draw and no suggestion keeps its own."""
    states: dict[str, JsonValue] = {}
    for audit in read_audits(workspace):
        own = [row for row in rows if row.audit == audit.number]
        if own and (drawn := _drawn(workspace, audit, sheet)).recognise(own):
            states |= drawn.states
    ids = {row.id for row in rows}
    originals = _Originals(sheet, states | {id: state for id, state in suggested_states(workspace) if id in ids})
    for row in rows:
        if id := originals.id_of(row):
            yield row._replace(state=originals.states[id])
        elif SUGGESTION_ID.fullmatch(row.id) and row.id != suggestion_id(row.state):
            raise UserError(
                f"{row.place}: the text is not as it was suggested, and this copy of the workspace lacks the original. "
                "Add the file where `suggest` wrote it, or empty this row's id to take the text as it is."
            )
        else:
            yield row


def check_sheet_destination(
    workspace: Workspace,
    path: Path,
    sheet: Sheet,
    inputs: Sequence[Path],
    has_checks: Callable[[], bool] = lambda: False,
) -> None:
    """An earlier sheet may be replaced only while the workspace has every label on it.

    `has_checks` says whether the review store has those of its checks.
    """

    def objection(table: Table) -> str | None:
        own = set(map(normalise, sheet.header))
        others = [name for name in table.columns if normalise(name) not in own]
        additions = (row.cells.get(name) for row in table.rows for name in others)
        if ID_COLUMN not in table.columns or not all(map(is_empty, additions)):
            return FOREIGN
        rows = sheet.read(path)
        if (
            len(teaching := [row for row in rows if not row.id.startswith(CHECK_PREFIX)]) < len(rows)
            and not has_checks()
        ):
            return "has labels of checks, which `deciderflow add` may not have kept"
        if not (filled := list(with_original_states(workspace, sheet, teaching))):
            return None
        kept = kept_labels(workspace, given_params(workspace).data)
        is_kept = all(sheet.labels(row).items() <= kept[state_key(row.state)] for row in filled)
        return None if is_kept else "has labels that the workspace lacks"

    check_destination(workspace, path, inputs, objection, [ID_COLUMN])


def _readings(
    workspace: Workspace, file: Path, stand_in: ModelFolder
) -> Iterator[tuple[Audit, Sheet, list[FilledRow]]]:
    """The file as a sheet of each audit, the newest first. Their models may read different columns."""
    read: dict[str, tuple[Sheet, list[FilledRow]]] = {}
    for audit in reversed(read_audits(workspace)):
        folder = stand_in if audit.version.fault(workspace) else ModelFolder(workspace.root / audit.version.path)
        if folder.run not in read:
            sheet = Sheet.to_audit(workspace, folder)
            read[folder.run] = sheet, sheet.read(file)
        yield audit, *read[folder.run]


def _drawn(workspace: Workspace, audit: Audit, sheet: Sheet) -> _Originals:
    rows = audit_rows(workspace, audit)
    return _Originals(sheet, {audit_id(audit, place): rows[place].state for place in audit.drawn})


def _labels_by_place(audit: Audit, sheet: Sheet, drawn: _Originals, filled: Sequence[FilledRow]) -> Labels:
    places = {audit_id(audit, place): place for place in audit.drawn}
    labels: Labels = {}
    earlier: dict[str, FilledRow] = {}
    for row in filled:
        if (id := drawn.id_of(row)) is None:
            raise UserError(f"{row.place}: audit {audit.number} did not draw this row. Remove it.")
        given, known = sheet.labels(row), labels.setdefault(places[id], {})
        if any(known.get(question, label) != label for question, label in given.items()):
            raise UserError(f"{row.place} has the row of {earlier[id].place} again, with another label. Keep one.")
        known |= given
        earlier[id] = row
    return labels


def _write_workbook(path: Path, layout: Sheet, rows: Rows) -> None:
    """Each column of labels gets a drop-down, from a hidden sheet."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book: Any = Workbook()
    sheet, lists, wrapped = book.active, book.create_sheet("options"), Alignment(wrap_text=True, vertical="top")
    sheet.title, sheet.freeze_panes, lists.sheet_state = "labels", "A2", "hidden"

    def put(target: Any, line: int, number: int, text: str) -> None:
        """As text, whatever it looks like, and so is what is typed there."""
        cell = target.cell(line, number, NOT_IN_XML.sub(" ", text)[:CELL_CHARACTERS] or None)
        cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped

    header, to_fill = layout.header, {column.name: column for column in layout.columns}
    for line, row in enumerate([dict(zip(header, header, strict=True)), *rows], 1):
        for number, name in enumerate(header, 1):
            put(sheet, line, number, as_text(row.get(name)))
    for number, name in enumerate(header, 1):
        letter = get_column_letter(number)
        sheet.cell(1, number).font = Font(bold=True)
        sheet.column_dimensions[letter].width = 14 if number == 1 else 30 if name in to_fill else 80
        if column := to_fill.get(name):
            for line, option in enumerate([*column.options, NONE], 1):
                put(lists, line, number, option)
            source = f"options!${letter}$1:${letter}${len(column.options) + 1}"
            takes_one = column.question is not None
            menu = DataValidation(type="list", formula1=source, allow_blank=True, showErrorMessage=takes_one)
            menu.errorStyle = "warning"  # a new class may be typed in
            menu.add(f"{letter}2:{letter}{max(2, sheet.max_row)}")
            sheet.add_data_validation(menu)
    book.save(path)
