"""Which rows are those of the person who is to be forgotten."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import JsonValue

from deciderflow.core.text import normalise
from deciderflow.data.forgotten import Cells, owner_of, spelt_as, state_name
from deciderflow.data.labels import as_number
from deciderflow.data.tables.row_files import unescaped_cell
from deciderflow.data.tables.table import State, is_empty_state, state_columns, trained_state
from deciderflow.feedback.destinations import DECISION_ID

ID_COLUMNS = (DECISION_ID, "deciderflow_id", "sheet_id")
MADE_UP_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{16}-\d+|unlabelled:[0-9a-f]{16}")  # a request's, a file's, the pool's
BESIDE_STATE = {"answers", "question", "questions", "decisions", DECISION_ID}
LEAST_BYTES = 12  # a shorter text is met by chance


@dataclass
class Person:
    """A row that has `columns` goes by their `values`. Any other goes by its decision's id, or else by its state."""

    columns: tuple[str, ...]
    values: tuple[str, ...]
    layouts: list[State]  # `data.state`, now and in each version
    id_column: str | None
    states: dict[str, JsonValue] = field(default_factory=dict)  # by name; None where only the name is left
    ids: set[str] = field(default_factory=set)  # of decisions, and of the rows of sheets
    shared: set[str] = field(default_factory=set)  # the states that somebody else has sent too
    lookalikes: set[str] = field(default_factory=set)  # values that differ only in case, spacing or a number's form
    has_columns: bool = False  # whether any row has

    def learn(self, rows: Iterable[Cells]) -> None:
        """From all the rows that there are."""
        others, folded = set[str](), _folded(self.values)
        for cells in rows:
            if owner := self._owner(cells):
                self.has_columns = True
                states = {state_name(state): state for state in self.states_of(cells)}
                if owner == self.values:
                    self.states |= states
                else:
                    others.update(states)
                    self.lookalikes |= {", ".join(owner)} if _folded(owner) == folded else set()
        self.shared = others & self.states.keys()
        self.states = {name: state for name, state in self.states.items() if name not in others}
        self.ids |= {f"row-{name}" for name in self.states}

    def owns(self, cells: Cells) -> bool:
        if owner := self._owner(cells):
            return owner == self.values
        return _id(cells) in self.ids or any(state_name(state) in self.states for state in self.states_of(cells))

    def states_of(self, cells: Cells) -> list[JsonValue]:
        found = self._laid_out(cells)
        if not found and (inner := _plain(cells.get("state"))) is not None:
            # Elsewhere a short one is more likely Texas, or "closed".
            found = [inner] if len(str(inner)) >= LEAST_BYTES or BESIDE_STATE & cells.keys() else []
            if isinstance(inner, str) and inner.startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    found.append(inner := json.loads(inner))
            found += self._laid_out(inner) if isinstance(inner, dict) else []
        return [state for state in found if not is_empty_state(state)]

    def _laid_out(self, cells: Cells) -> list[JsonValue]:
        found, is_nested = list[JsonValue](), any(isinstance(cell, dict) for cell in cells.values())
        for layout in self.layouts:
            keys = cells if is_nested else spelt_as(tuple(cells), tuple(state_columns(layout)))
            if keys and (state := trained_state({key: _plain(cells[key]) for key in keys}, layout)) is not None:
                found.append(state)
        return found

    def _owner(self, cells: Cells) -> tuple[str, ...] | None:
        """The files that deciderflow writes have the id and a single text under names of their own."""
        implied: dict[str, JsonValue] = {}
        if isinstance(state := cells.get("state"), str) and BESIDE_STATE & cells.keys():
            implied = {layout: state for layout in self.layouts[:1] if isinstance(layout, str)}
        if (id := _id(cells)) and str(cells.get("sheet_id", "check-")).startswith("check-"):
            implied[DECISION_ID] = id
            if self.id_column and (id in self.values or not MADE_UP_ID.fullmatch(id)):
                implied[self.id_column] = id
        return owner_of({**implied, **cells}, self.columns)


def texts_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)
    elif isinstance(value, str) and value.strip():
        yield value.strip()


def _folded(values: Iterable[str]) -> list[float | str]:
    return [as_number(value) or normalise(value) for value in values]


def _plain(cell: JsonValue) -> JsonValue:
    return unescaped_cell(cell) if isinstance(cell, str) else cell


def _id(cells: Cells) -> str:
    if "sheet_id" in cells:
        return str(cells["sheet_id"]).strip().removeprefix("check-")
    return next((found[0] for name in ID_COLUMNS if name in cells and (found := owner_of(cells, [name]))), "")
