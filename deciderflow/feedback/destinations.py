"""Which files `--out` may replace: only an earlier output of the same kind, to which nobody has added anything."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.formats.audit import Audit
from deciderflow.core.gitignore import restrict_git
from deciderflow.core.params.sources import FILE_KEYS, data_files
from deciderflow.core.text import as_text, normalise, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.row_files import check_file_name, unescaped_cell
from deciderflow.data.tables.table import SPREADSHEETS, Row, Table, is_empty, open_table, state_columns
from deciderflow.training.config.loading import given_params

if TYPE_CHECKING:
    from deciderflow.feedback.sheets import Sheet

ANSWER_SUFFIXES = ("_answer", "_probability", "_clears", "_unfamiliar")
FOREIGN, EDITED = "holds something else", "has been changed since it was written, and may hold labels"


def check_sheet_destination(workspace: Workspace, path: Path, sheet: "Sheet", inputs: Sequence[Path]) -> None:
    _check(workspace, path, inputs, lambda table: _sheet_objection(workspace, path, table, sheet))


def check_answers_destination(workspace: Workspace, path: Path, source: Path) -> None:
    def objection(table: Table) -> str | None:
        if not any(name.endswith(ANSWER_SUFFIXES) for name in table.columns):
            return FOREIGN
        if (known := _written_hash(workspace, path)) is not None:
            return None if known == file_hash(path) else EDITED
        return None if _copies(table, open_table(source)) else "may hold labels that are nowhere else"

    _check(workspace, path, [source], objection)


def check_changes_destination(workspace: Workspace, path: Path, columns: Sequence[str]) -> None:
    def objection(table: Table) -> str | None:
        if table.columns != list(columns):
            return FOREIGN
        return None if _written_hash(workspace, path) in (None, file_hash(path)) else EDITED

    _check(workspace, path, [], objection)


def check_log_destination(workspace: Workspace, path: Path) -> None:
    """A log is appended to, which would spoil any other file."""
    restrict_git(workspace.root)
    labelled = [key for key in FILE_KEYS if key != "unlabelled"]  # a log may well be the pool to suggest from
    if (
        path.is_file()
        and path.stat().st_size
        and (path.suffix.lower() in SPREADSHEETS or _is_input(workspace, path, [], labelled))
    ):
        raise UserError(f"--log {path} is a table or a data file, and no log. It stays as it is. Name a .jsonl.")


def remember_written(workspace: Workspace, path: Path) -> None:
    with suppress(OSError):  # the workspace may be read-only
        write_text(_marker(workspace, path), file_hash(path))


def _marker(workspace: Workspace, path: Path) -> Path:
    return workspace.local / "written" / text_hash(repr(path.resolve()))


def _written_hash(workspace: Workspace, path: Path) -> str | None:
    return marker.read_text() if (marker := _marker(workspace, path)).exists() else None


def _check(workspace: Workspace, path: Path, inputs: Sequence[Path], objection: Callable[[Table], str | None]) -> None:
    check_file_name(path)
    restrict_git(workspace.root)
    if not path.exists() or not path.stat().st_size:
        return
    if _is_input(workspace, path, inputs):
        raise UserError(f"--out {path} is the input, or a data file of this workspace. Name another file.")
    try:
        is_placeholder = len((table := open_table(path)).columns) == 1 and next(table.rows, None) is None
        reason = None if is_placeholder else objection(open_table(path))
    except UserError:
        reason = "cannot be read, and may hold labels"
    if reason:
        raise UserError(f"--out {path} {reason}. It stays as it is. Name another file, or delete that one.")


def _is_input(workspace: Workspace, path: Path, inputs: Sequence[Path], keys: Sequence[str] = FILE_KEYS) -> bool:
    named: list[str] = []
    with suppress(UserError):  # a model can answer while params.yaml is broken
        data = given_params(workspace).data
        named = [name for key in keys for name in data_files(workspace.root, getattr(data, key))]
    return any(other.exists() and path.samefile(other) for other in (*inputs, *(workspace.root / n for n in named)))


def _copies(answers: Table, source: Table) -> bool:
    """Whether all that is not an answer stands in the source too."""
    columns = [name for name in answers.columns if not name.endswith(ANSWER_SUFFIXES)]

    def key(row: Row) -> int:
        return state_key({name: unescaped_cell(as_text(row.cells.get(name))) for name in columns})

    return set(map(key, answers.rows)) <= set(map(key, source.rows))


def _sheet_objection(workspace: Workspace, path: Path, table: Table, sheet: "Sheet") -> str | None:
    from deciderflow.feedback.labelled import current_dataset
    from deciderflow.feedback.row_ids import original_states
    from deciderflow.feedback.sheets import ID_COLUMN

    own = {normalise(name) for name in (ID_COLUMN, *state_columns(sheet.state), *(each.name for each in sheet.columns))}
    others = [name for name in table.columns if normalise(name) not in own]
    if ID_COLUMN not in table.columns or any(
        not is_empty(row.cells.get(name)) for row in table.rows for name in others
    ):
        return FOREIGN
    if not (filled := list(sheet.read(path))):
        return None
    kept, data = defaultdict[int, set[tuple[str, str]]](set), given_params(workspace).data
    for audit in Audit.all(workspace):
        rows = audit.rows(workspace) if audit.labels else []
        for place, labels in audit.labels.items():
            kept[rows[place].key] |= labels.items()
    with current_dataset(workspace, data, data_files(workspace.root, data.added)) as dataset:
        for record, _, _ in dataset:
            kept[state_key(record.state)] |= {(decision.id, decision.label) for decision in record.decisions}
    pairs = zip(filled, original_states(workspace, sheet, filled), strict=True)
    is_kept = all(sheet.labels(row).items() <= kept[state_key(state)] for row, state in pairs)
    return None if is_kept else "has labels that the workspace lacks"
