"""The id of a sheet's row, by which its state comes back as it was, whatever a spreadsheet has done to the text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.formats.audit import AnsweredRow, Audit
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.sheets import FilledRow, Sheet

Found = TypeVar("Found")

AUDIT_ID, SUGGESTION_ID = re.compile(r"audit-(\d{1,9})-\d{1,9}"), re.compile("row-[0-9a-f]{16}")
SUGGESTIONS = "suggestions"
MOST_ALTERED = 9  # rows; where more than this many all differ from their ids' texts, the ids are another workspace's


def sheet_id(audit: Audit, place: int) -> str:
    return f"audit-{audit.number}-{place}"


def audit_numbers(rows: Sequence[FilledRow]) -> list[int]:
    return sorted({int(found[1]) for row in rows if (found := AUDIT_ID.fullmatch(row.id))})


class RowFinder(Generic[Found]):
    def __init__(self, sheet: Sheet, known: Mapping[str, tuple[JsonValue, Found]]) -> None:
        """`known` has each row's state, and what to find for it, by id."""
        self._sheet = sheet
        self._by_id = {id: found for id, (_, found) in known.items()}
        self._by_state = {self._key(state): found for state, found in known.values()}

    def find(self, row: FilledRow) -> Found | None:
        """The state is what the person read. The id serves where a spreadsheet has changed it, as 007 to 7."""
        return self._by_state.get(self._key(row.state), self._by_id.get(row.id))

    def recognises(self, rows: Sequence[FilledRow]) -> bool:
        if any(self._key(row.state) in self._by_state for row in rows):
            return True
        return len(rows) <= MOST_ALTERED and any(row.id in self._by_id for row in rows)

    def _key(self, state: JsonValue) -> int:
        return state_key(self._sheet.cells(state))


def drawn_rows(audit: Audit, rows: Sequence[AnsweredRow], sheet: Sheet) -> RowFinder[int]:
    return RowFinder(sheet, {sheet_id(audit, place): (rows[place].state, place) for place in audit.drawn})


def keep_suggestions(workspace: Workspace, states: Sequence[JsonValue]) -> dict[str, JsonValue]:
    """By their ids."""
    by_id = {_suggestion_id(state): state for state in states}
    write_text(workspace.local / SUGGESTIONS / f"{_suggestion_id(list(by_id))}.json", json.dumps(by_id))
    return by_id


def _suggestion_id(state: JsonValue) -> str:
    """It follows from the state, so a clone of the workspace can tell whether a text is unaltered."""
    return f"row-{state_key(state):016x}"


def original_states(workspace: Workspace, sheet: Sheet, rows: Sequence[FilledRow]) -> list[JsonValue]:
    """A row that came from no draw and no suggestion has its own."""
    known: dict[str, tuple[JsonValue, JsonValue]] = {}
    for audit in (audit for audit in Audit.all(workspace) if audit.number in audit_numbers(rows)):
        answered = audit.rows(workspace)
        if drawn_rows(audit, answered, sheet).recognises(
            [row for row in rows if audit_numbers([row]) == [audit.number]]
        ):
            known |= {sheet_id(audit, place): (answered[place].state,) * 2 for place in audit.drawn}
    ids = {row.id for row in rows}
    for path in (workspace.local / SUGGESTIONS).glob("*.json"):
        known |= {id: (state, state) for id, state in json.loads(path.read_bytes()).items() if id in ids}
    finder, states = RowFinder(sheet, known), []
    for row in rows:
        found = finder.find(row)
        if found is None and SUGGESTION_ID.fullmatch(row.id) and row.id != _suggestion_id(row.state):
            raise UserError(
                f"{row.place}: the text is not as it was suggested, and this copy of the workspace lacks the original. "
                "Add the file where `suggest` wrote it, or empty this row's id to take the text as it is."
            )
        states.append(row.state if found is None else found)
    return states
