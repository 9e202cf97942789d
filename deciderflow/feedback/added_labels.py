"""`add`: a filled-in sheet joins the training data."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from deciderflow.core.dvc import track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import sweep_drafts, write_text
from deciderflow.core.gitignore import restrict_git
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.data import DataParams
from deciderflow.core.params.given import edit_params
from deciderflow.core.params.sources import data_files, patterns
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, listed, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import NONE
from deciderflow.data.tables.table import open_table, state_columns
from deciderflow.feedback.labelled import current_dataset
from deciderflow.feedback.row_ids import original_states
from deciderflow.feedback.sheets import FilledRow, Sheet
from deciderflow.training.config.loading import check_params

log = logging.getLogger(__name__)

ADDED_FILE = "data/added/labels.jsonl"


def add_rows(workspace: Workspace, file: Path) -> int:
    """Returns the number of rows that are new or changed. A state's later label replaces its earlier one."""
    with holding_lease(workspace):
        data, path = check_params(workspace).data, workspace.root / ADDED_FILE
        others = [name for name in data_files(workspace.root, data.added) if name != ADDED_FILE]
        with current_dataset(workspace, data, data_files(workspace.root, data.added)) as dataset:
            questions = dataset.labels.fixed.questions
            tested = {state_key(record.state) for record, split, _ in dataset if split != "train"}
        if not questions:
            raise UserError(
                "The records have no fixed questions, so no column holds a label. List the file in `data.added`."
            )
        sheet = Sheet.of(workspace, data, data.state, questions)
        before = {_key(sheet, row.cells): row.cells for row in open_table(path).rows} if path.exists() else {}
        rows, read, held_out = dict(before), 0, 0
        for row in _filled(workspace, sheet, file):
            read += 1
            if state_key(row.state) in tested:
                held_out += 1
                continue
            cells = sheet.cells(row.state)
            earlier = rows.get(key := _key(sheet, cells), {})
            rows[key] = cells | earlier | _labels(sheet, data, questions, row, earlier)
        if not read:
            raise UserError(
                f"{file} has no labels yet. Fill in {listed(each.name for each in sheet.columns)}, and save it."
            )
        restrict_git(workspace.root)
        if changed := sum(before.get(key) != row for key, row in rows.items()):
            _write(workspace, data, list(rows.values()), others)
        if rows and ADDED_FILE not in data_files(workspace.root, data.added):
            edit_params(workspace, {"data.added": [*patterns(data.added), ADDED_FILE] if data.added else ADDED_FILE})
        if rows and (workspace.root / ".dvc").is_dir():  # also with nothing new, since a kill may have come before this
            sweep_drafts(path.parent)
            track_data(workspace.root, [path])
    if held_out:
        log.info("Left out %s, which the test or validation set has.", counted(held_out, "row"))
    if changed:
        log.info("Added %s to %s. They only ever train.\nNext: deciderflow run", counted(changed, "row"), ADDED_FILE)
    else:
        log.info("Nothing is new: the training data has these labels already.")
    return changed


def _key(sheet: Sheet, cells: Mapping[str, JsonValue]) -> int:
    return state_key({name: cells.get(name) for name in state_columns(sheet.state)})


def _filled(workspace: Workspace, sheet: Sheet, file: Path) -> Iterator[FilledRow]:
    """With their states as they were before a spreadsheet had them."""
    filled = list(sheet.read(file))
    for row, state in zip(filled, original_states(workspace, sheet, filled), strict=True):
        if state is not None:
            yield row._replace(state=state)


def _labels(
    sheet: Sheet, data: DataParams, questions: Mapping[str, Question], row: FilledRow, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """In the form of the training files. A new label of a choice with no `criteria` becomes an option."""
    if not data.questions:
        asked = {id: questions[id].request() | {"label": label} for id, label in sheet.labels(row).items()}
        return {"questions": earlier.get("questions", {}) | asked}
    open_ended = {
        params.column or id
        for id, params in data.questions.items()
        if params.type in ("choice", "multilabel") and not params.criteria
    }
    cells = dict(row.cells)
    for column in (each for each in sheet.columns if each.name in cells and each.name not in open_ended):
        names = column.labels(cells[column.name], row.place)
        if column.question:
            cells[column.name] = {name: each for each, name in column.options.items()}.get(names[column.question], NONE)
    return cells


def _write(workspace: Workspace, data: DataParams, rows: list[dict[str, Any]], others: list[str]) -> None:
    path = workspace.root / ADDED_FILE
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    write_text(trial := workspace.local / "added.jsonl", text)
    try:
        with current_dataset(workspace, data, [*others, str(trial)]) as dataset:
            for note in (each for each in dataset.labels.notes if "is a new label" in each):
                log.warning("%s", note)
    finally:
        trial.unlink()
    write_text(path, text)
