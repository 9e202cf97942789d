"""A file whose rows name stored decisions: a sheet of checks, a helpdesk's ids and answers, or `predict`'s output."""

import getpass
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue
from sqlalchemy import Connection, select

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.core.text import as_text, listed, normalise, quoted, state_key
from deciderflow.data.labels import TRUTH, LabelColumn
from deciderflow.data.tables.row_files import unescaped_cell
from deciderflow.data.tables.table import SPREADSHEETS, Row, open_table, state_columns
from deciderflow.feedback.decisions import ROWS_AT_ONCE, find_decisions
from deciderflow.feedback.destinations import DECISION_ID
from deciderflow.feedback.mangled_ids import is_rounded, lookalikes
from deciderflow.feedback.reviews import Label, Options
from deciderflow.feedback.sheets import CHECK_PREFIX, ID_COLUMN, is_filled
from deciderflow.feedback.tables import checks, decisions, labels
from deciderflow.feedback.teaching import state_for


class GivenRow(NamedTuple):
    place: str
    id: str  # empty where it names no decision
    is_check: bool
    is_text: bool  # its id cannot have passed for a number
    state: JsonValue  # None where the file has none
    answers: dict[str, JsonValue]  # the cells that are filled in, by the id of their column
    has_more: bool  # it labels a question that no model has yet
    author: str
    blind: str


@dataclass
class Sorted:
    """Where a file's labels go. The keys and the members are rows' places."""

    labels: list[tuple[str, Label]] = field(default_factory=list)  # one a cell, so that a mistake loses no other
    by_text: set[str] = field(default_factory=set)  # they name no stored decision, and can still teach
    errors: list[tuple[str, str]] = field(default_factory=list)


class LabelFile:
    def __init__(self, path: Path, data: DataParams, options: Options) -> None:
        self.path, self._data, self._options = path, data, options
        states, names = state_columns(data.state), [name for own in options.columns for name in (own.name, own.id)]
        header = open_table(path, [*states, *names]).columns
        self._present = {normalise(name): name for name in header}
        self._taken = set(map(normalise, [*states, *names]))
        self._columns = {
            own.id: found for own in options.columns if (found := self._first([own.name, self._alias(own)]))
        }
        self._sheet_id, self._id = self._first([ID_COLUMN]), self._first([DECISION_ID, data.id, "id"])
        self.has_states = all(normalise(name) in self._present for name in states)
        self.shows_answers = any(normalise(f"{name}_answer") in self._present for name in options.questions)

    @property
    def has_ids(self) -> bool:
        return bool(self._sheet_id or self._id)

    def rows(self) -> Iterator[GivenRow]:
        """Those with a label."""
        if not self._columns:
            return
        data, known = self._data, {own.id for own in self._options.columns}
        wanted = [*self._columns.values(), *(state_columns(data.state) if self.has_states else [])]
        table = open_table(self.path, wanted)
        columns = {id: table.column(name) for id, name in self._columns.items()}
        newer = [self._first([own.column or id]) for id, own in data.questions.items() if id not in known]
        author, blind = ("" if name in self._taken else self._first([name]) for name in ("author", "blind"))
        state_of = table.state_reader(data.state) if self.has_states else lambda _: None
        for row in table.rows:
            cells = {name: unescaped_cell(cell) if isinstance(cell, str) else cell for name, cell in row.cells.items()}
            answers = {id: cells[name] for id, name in columns.items() if is_filled(cells.get(name))}
            has_more = any(is_filled(cells.get(name)) for name in newer)
            if answers or has_more:
                sheet_id, id, *texts = (
                    as_text(cells.get(name)).strip() for name in (self._sheet_id, self._id, author, blind)
                )
                is_check = sheet_id.startswith(CHECK_PREFIX)
                is_quoted = self.path.suffix.lower() not in SPREADSHEETS and isinstance(cells.get(self._id), str)
                id = sheet_id.removeprefix(CHECK_PREFIX) if is_check else "" if sheet_id else id
                state, place = state_of(Row(row.line, cells)), f"{self.path}, line {row.line}"
                yield GivenRow(place, id, is_check, is_check or is_quoted, state, answers, has_more, *texts)

    def sort(self, connection: Connection, rows: Sequence[GivenRow]) -> Sorted:
        others = lookalikes((row.id for row in rows if not row.is_text), _stored_ids(connection))
        found = Sorted()
        for row in rows:
            try:
                id = self._decision(connection, row, [] if row.is_text else others.get(row.id, []))
                if id is None or (row.has_more and not row.is_check and self.has_states):
                    found.by_text.add(row.place)
                if id is not None:
                    found.labels += [(row.place, label) for label in self._labels(id, row)]
            except UserError as error:
                found.errors.append((row.place, str(error)))
        return found

    def _decision(self, connection: Connection, row: GivenRow, others: Sequence[str]) -> str | None:
        """Its id. Where the row has a text, that must be the decision's too, since exports number their own rows."""
        is_lost = is_rounded(row.id) and not row.is_text
        stored = {} if is_lost or "\0" in row.id else find_decisions(connection, [row.id, *others])
        if self.has_states and not row.is_check:
            key = state_key(row.state)
            same = [id for id, own in stored.items() if state_key(state_for(own, self._data.state)) == key]
            if row.state is not None or not stored:
                return same[0] if len(same) == 1 else None
        if not row.id:
            raise UserError("the row has no id.")
        if is_lost or others:
            former = f"may have been {listed(others, 3)} until a spreadsheet had it" if others else "has lost digits"
            raise UserError(
                f"the id {quoted(row.id)} {former}. Keep the ids as text, in a .jsonl, or add the messages' columns."
            )
        if not stored:
            raise UserError(f"no decision has the id {quoted(row.id)}. Unlabelled ones go after live.keep_days.")
        return row.id

    def _labels(self, id: str, row: GivenRow) -> list[Label]:
        if (blind := TRUTH.get(normalise(row.blind)) if row.blind else str(row.is_check).lower()) is None:
            raise UserError(f"`blind` holds {quoted(row.blind)}. Write true or false.")
        common = {"id": id, "author": row.author or _user(), "blind": blind == "true" and not self.shows_answers}
        return [Label.of({**common, "answers": {name: cell}}) for name, cell in row.answers.items()]

    def _first(self, names: Sequence[str | None]) -> str:
        """As the file spells it. Empty where it has none of them."""
        return next((self._present[key] for name in names if (key := normalise(name or "")) in self._present), "")

    def _alias(self, column: LabelColumn) -> str | None:
        """A question's id, unless that is the name of another column."""
        used = [*state_columns(self._data.state), *(own.name for own in self._options.columns)]
        return None if normalise(column.id) in map(normalise, used) else column.id


def is_stored(connection: Connection, label: Label, answers: Mapping[str, str | None], options: Options) -> bool:
    """Whether sending it would change no label, and close no check. `answers` are its own, as the store spells them."""
    decision = select(decisions.c.number).where(decisions.c.id == label.id).scalar_subquery()
    kept = connection.execute(select(labels.c.question, labels.c.label).where(labels.c.decision == decision))
    waiting = select(checks.c.question).where(checks.c.decision == decision, checks.c.open.is_(True))
    closes = label.blind and not answers.keys().isdisjoint(connection.scalars(waiting).all())
    return answers.items() <= {(question, options.today(question, option)) for question, option in kept} and not closes


def _stored_ids(connection: Connection) -> Iterator[str]:
    yield from connection.scalars(select(decisions.c.id).execution_options(yield_per=ROWS_AT_ONCE))


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
