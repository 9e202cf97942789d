"""Keep an audit in the workspace, and find the rows of a sheet in it again."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.artifacts.audit import AUDIT_FILE, ROWS_FILE, AnsweredRow, Audit
from deciderflow.core.data.identity import state_key
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.workspace import Workspace
from deciderflow.flows.scaffold import track_data
from deciderflow.flows.traffic.sheets import FilledRow, Sheet

SHEET_ID = re.compile(r"audit-(\d{1,9})-(\d{1,9})")


def sheet_id(audit: Audit, place: int) -> str:
    return f"audit-{audit.number}-{place}"


def save_audit(workspace: Workspace, audit: Audit, rows: Sequence[AnsweredRow] | None = None) -> None:
    """With `rows` for a new one."""
    if rows is None:
        audit.write(audit.folder(workspace) / AUDIT_FILE)
    else:
        with building(audit.folder(workspace)) as draft:
            write_text(draft / ROWS_FILE, "".join(row.model_dump_json() + "\n" for row in rows))
            audit.write(draft / AUDIT_FILE)
    if (workspace.root / ".dvc").is_dir():
        track_data(workspace.root, [audit.folder(workspace)])


def audit_number(rows: Sequence[FilledRow], file: Path) -> int | None:
    """None where the sheet has lost its ids."""
    numbers = sorted({int(found[1]) for row in rows if (found := SHEET_ID.fullmatch(row.id))})
    if len(numbers) > 1:
        raise UserError(f"{file} mixes the rows of audits {numbers[0]} and {numbers[1]}. Give each its own file.")
    return numbers[0] if numbers else None


class DrawnRows:
    def __init__(self, audit: Audit, rows: Sequence[AnsweredRow], sheet: Sheet) -> None:
        self._ids = {sheet_id(audit, place): place for place in audit.drawn}
        self._sheet = sheet
        self._states = {self._key(rows[place].state): place for place in audit.drawn}

    def place_of(self, row: FilledRow) -> int | None:
        """The state is what the person read. The id serves where a spreadsheet has changed it, as 007 to 7."""
        return self._states.get(self._key(row.state), self._ids.get(row.id))

    def _key(self, state: JsonValue) -> int:
        return state_key(self._sheet.cells(state))
