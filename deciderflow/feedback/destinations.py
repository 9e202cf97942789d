"""Which files `--out` may replace: only an earlier output of the same kind, to which nobody has added anything."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.sources import FILE_KEYS, data_files
from deciderflow.core.text import as_text, state_key
from deciderflow.core.workspace import Workspace, restrict_git
from deciderflow.data.tables.row_files import check_file_name, unescaped_cell
from deciderflow.data.tables.table import SPREADSHEETS, Row, Table, open_table

ANSWER_SUFFIXES = ("_answer", "_probability", "_clears", "_unfamiliar")
DECISION_ID = "decision_id"  # which `predict --review` adds
FOREIGN, EDITED = "holds something else", "has been changed since it was written, and may hold labels"


def check_destination(
    workspace: Workspace,
    path: Path,
    inputs: Sequence[Path],
    objection: Callable[[Table], str | None],
    wanted: Sequence[str] = (),
) -> None:
    """`objection` says why a table that stands there must stay. `wanted` tells a workbook's sheets apart."""
    check_file_name(path)
    restrict_git(workspace.root)
    _note_outside(workspace, [path, *inputs])
    if not path.exists() or not path.stat().st_size:
        return
    if _is_input(workspace, path, inputs):
        raise UserError(f"--out {path} is the input, or a data file of this workspace. Name another file.")
    try:
        is_placeholder = len((table := open_table(path, wanted)).columns) == 1 and next(table.rows, None) is None
        reason = None if is_placeholder else objection(open_table(path, wanted))
    except UserError:
        reason = "cannot be read, and may hold labels"
    if reason:
        raise UserError(f"--out {path} {reason}. It stays as it is. Name another file, or delete that one.")


def check_answers_destination(workspace: Workspace, path: Path, source: Path) -> None:
    def objection(table: Table) -> str | None:
        if not any(name.endswith(ANSWER_SUFFIXES) for name in table.columns):
            return FOREIGN
        if (known := _written_hash(workspace, path)) is not None:
            return None if known == file_hash(path) else EDITED
        return None if _copies(table, open_table(source)) else "may hold labels that are nowhere else"

    check_destination(workspace, path, [source], objection)


def check_changes_destination(workspace: Workspace, path: Path, columns: Sequence[str]) -> None:
    def objection(table: Table) -> str | None:
        if table.columns != list(columns):
            return FOREIGN
        return None if _written_hash(workspace, path) in (None, file_hash(path)) else EDITED

    check_destination(workspace, path, [], objection)


def check_log_destination(workspace: Workspace, path: Path) -> None:
    """A log is appended to, which would spoil any other file."""
    restrict_git(workspace.root)
    _note_outside(workspace, [path])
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


def is_as_written(workspace: Workspace, path: Path) -> bool:
    return (known := _written_hash(workspace, path)) is not None and known == file_hash(path)


def outside_files(workspace: Workspace) -> list[Path]:
    """Those with records that commands have read or written outside the workspace, for `forget` to name."""
    noted = (Path(json.loads(note.read_text())) for note in workspace.local.glob("outside/[!.]*"))
    return list(filter(Path.is_file, noted))


def _note_outside(workspace: Workspace, paths: Sequence[Path]) -> None:
    for path in (path.resolve() for path in paths if not path.resolve().is_relative_to(workspace.root.resolve())):
        with suppress(OSError):  # the workspace may be read-only
            write_text(workspace.local / "outside" / text_hash(repr(path)), json.dumps(str(path)))


def _marker(workspace: Workspace, path: Path) -> Path:
    return workspace.local / "written" / text_hash(repr(path.resolve()))


def _written_hash(workspace: Workspace, path: Path) -> str | None:
    return marker.read_text() if (marker := _marker(workspace, path)).exists() else None


def _is_input(workspace: Workspace, path: Path, inputs: Sequence[Path], keys: Sequence[str] = FILE_KEYS) -> bool:
    named: list[str] = []
    with suppress(UserError):  # a model can answer while params.yaml is broken
        data = given_params(workspace).data
        named = [name for key in keys for name in data_files(workspace.root, getattr(data, key))]
    return any(other.exists() and path.samefile(other) for other in (*inputs, *(workspace.root / n for n in named)))


def _copies(answers: Table, source: Table) -> bool:
    """Whether all that is not an answer stands in the source too."""
    columns = [name for name in answers.columns if not name.endswith(ANSWER_SUFFIXES) and name != DECISION_ID]

    def key(row: Row) -> int:
        return state_key({name: unescaped_cell(as_text(row.cells.get(name))) for name in columns})

    return set(map(key, answers.rows)) <= set(map(key, source.rows))
