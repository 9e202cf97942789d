"""`add`: a filled-in sheet joins the training data."""

import logging
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, state_key
from deciderflow.core.workspace import STORE_VARIABLE, Workspace, restrict_git
from deciderflow.data.records import NONE
from deciderflow.data.tables.table import state_columns
from deciderflow.feedback.sheets import CHECK_PREFIX, FilledRow, Sheet, with_original_states
from deciderflow.feedback.store import ADDED_FILE, Cells, added_rows, current_dataset, keep_added

log = logging.getLogger(__name__)


def add_rows(workspace: Workspace, file: Path, places: Container[str] | None = None) -> int:
    """Returns the number of rows that are new or changed. A state's later label replaces its earlier one.

    `places` names the rows to take, if not all.
    """
    with holding_lease(workspace):
        data = check_params(workspace).data
        with current_dataset(workspace, data) as dataset:
            questions = dataset.labels.fixed.questions
            tested = {state_key(record.state) for record, split, _ in dataset if split != "train"}
        if not questions:
            raise UserError(
                "The records have no fixed questions, so no column holds a label. List the file in `data.added`."
            )
        sheet = Sheet.of(workspace, data, data.state, questions)
        given = [row for row in sheet.read(file) if places is None or row.place in places]
        if any(row.id.startswith(CHECK_PREFIX) for row in given):
            raise UserError(
                f"{file} has checks, and their review store is not here. Add it in the workspace that wrote it, "
                f"with the same {STORE_VARIABLE} if that was set."
            )
        filled = [row for row in with_original_states(workspace, sheet, given) if row.state is not None]
        if not filled:
            raise sheet.unfilled(file)
        teaching = [row for row in filled if state_key(row.state) not in tested]
        before = {_key(sheet, cells): cells for cells in added_rows(workspace)}
        rows = dict(before)
        for row in teaching:
            cells = sheet.cells(row.state)
            earlier = rows.get(key := _key(sheet, cells), {})
            rows[key] = {**cells, **earlier, **_training_cells(sheet, data, questions, row, earlier)}
        changed = sum(before.get(key) != cells for key, cells in rows.items())
        restrict_git(workspace.root)
        if rows:
            keep_added(workspace, data, rows.values(), changed=changed > 0)
    if held_out := len(filled) - len(teaching):
        log.info("Left out %s, which the test or validation set has.", counted(held_out, "row"))
    if changed:
        log.info("Added %s to %s. They only ever train.\nNext: deciderflow run", counted(changed, "row"), ADDED_FILE)
    else:
        log.info("Nothing is new: the training data has these labels already.")
    return changed


def _key(sheet: Sheet, cells: Cells) -> int:
    return state_key({name: cells.get(name) for name in state_columns(sheet.state)})


def _training_cells(
    sheet: Sheet, data: DataParams, questions: Mapping[str, Question], row: FilledRow, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """Its labels, as the training files spell them. A new label of a choice with no `criteria` becomes an option."""
    if not data.questions:
        asked = {id: questions[id].request() | {"label": label} for id, label in sheet.labels(row).items()}
        return {"questions": earlier.get("questions", {}) | asked}
    open_ended = {
        params.column or id
        for id, params in data.questions.items()
        if params.type in ("choice", "multilabel") and not params.criteria
    }
    cells = dict(row.cells)
    for column in (column for column in sheet.columns if column.name in cells and column.name not in open_ended):
        labels = column.labels(cells[column.name], row.place)
        if column.question:
            spellings = {name: spelling for spelling, name in column.options.items()}
            cells[column.name] = spellings.get(labels[column.question], NONE)
    return cells
