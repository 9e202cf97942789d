"""Any supported table, as a stream of rows. Labels are not needed, so `predict` reads its input here too:

    table = open_table(path, state_columns(data.state), columns=data.columns)
    state_of = table.state_reader(data.state)
    for row in table.rows:
        ...  # row.line, row.cells (keyed by table.columns), state_of(row) (None where it is empty)

Only a `.json` list is held in memory, as text.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.text import MAX_CHARACTERS, TOO_LONG, as_text, counted, is_invisible, listed, normalise, quoted
from deciderflow.data.tables import objects, spreadsheets, workbooks
from deciderflow.data.tables.objects import with_columns

log = logging.getLogger(__name__)

SPREADSHEETS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], spreadsheets.read_delimited),
    ".xlsx": workbooks.read_workbook,
}
OBJECTS = {
    ".json": objects.read_json,
    ".jsonl": objects.read_json_lines,
    ".ndjson": objects.read_json_lines,
    ".parquet": objects.read_parquet,
}
State = str | list[str] | None


class Row(NamedTuple):
    line: int  # where it starts; in a workbook or a Parquet file, its number
    cells: dict[str, JsonValue]


@dataclass
class Table:
    name: str
    columns: list[str]  # as the file spells them
    rows: Iterator[Row] = field(default_factory=lambda: iter(()))
    skipped: list[tuple[int, str]] = field(default_factory=list)  # line and reason; whole once `rows` is spent
    notes: list[str] = field(default_factory=list)  # on what may be misread; whole then too
    trained: State = None  # the columns that a model reads, where the file holds them under `state`

    def column(self, wanted: str, *, several: bool = False) -> str:
        """The file's spelling of a column. With `several` its name may be repeated, and its cells are then lists."""
        found = [name for name in self.columns if normalise(name) == normalise(wanted)]
        if found.count(wanted) == 1 or len(found) == 1 or (several and len(set(found)) == 1):
            return wanted if wanted in found else found[0]
        if found:
            raise UserError(
                f"{self.name} has {len(found)} columns named {quoted(wanted)}. Rename all but one, "
                "or, if they list labels, make the question a multilabel."
            )
        raise UserError(
            f"{self.name} has no column {quoted(wanted)}. Its columns are {listed(self.columns, 40)}. "
            "Use one of them, or, if the file has no header, name its columns in `data.columns` (init: --columns)."
        )

    def state_reader(self, state: str | Sequence[str] | None) -> Callable[[Row], JsonValue]:
        """From a row to its state, or to None where that is empty. `state` is `data.state`."""
        columns = {name: self.column(name) for name in state_columns(state)}

        def read(row: Row) -> JsonValue:
            values = {name: row.cells.get(column) for name, column in columns.items()}
            found = _as_state(values, state)
            if isinstance(found, dict) and (inner := trained_state(found, self.trained)) is not None:
                found = inner
            return None if is_empty_state(found) else found

        return read


def trained_state(cells: dict[str, JsonValue], state: State) -> JsonValue:
    """The state that training made of an object with these columns. None if it lacks one. `state` is `data.state`."""
    if not state:
        return None
    cells = with_columns(cells, names := state_columns(state))
    folded = {normalise(name): cell for name, cell in cells.items()}
    if not all(normalise(name) in folded for name in names):
        return None
    return _as_state({name: cells.get(name, folded[normalise(name)]) for name in names}, state)


def _as_state(values: dict[str, JsonValue], state: str | Sequence[str] | None) -> JsonValue:
    if state and not isinstance(state, str):
        return values
    (value,) = values.values()
    return value if isinstance(value, dict | list) else as_text(value)


def state_columns(state: str | Sequence[str] | None) -> list[str]:
    """Records that carry their own questions keep their state under `state`."""
    return [state] if isinstance(state, str) else list(state or ["state"])


def is_empty(cell: JsonValue) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_empty_state(state: JsonValue) -> bool:
    """It holds nothing to decide on. The names of its columns do not count."""
    if isinstance(state, dict | list):
        return all(map(is_empty_state, state.values() if isinstance(state, dict) else state))
    return state is None or (isinstance(state, str) and is_invisible(state))


def open_table(
    path: Path,
    wanted: Sequence[str] = (),
    *,
    columns: Sequence[str] | None = None,
    name: str | None = None,
    may_be_log: bool = False,
) -> Table:
    """`wanted` tells the header from a title. `columns` stands in for a header. `name` is the file's in messages.

    In a log, a torn line is a row with no cells.
    """
    torn: set[int] = set()
    name, suffix = name or str(path), path.suffix.lower()
    if suffix not in SPREADSHEETS | OBJECTS:
        raise UserError(
            f"{name}: cannot read this kind of file. Save it as one of {', '.join(SPREADSHEETS | OBJECTS)}."
        )
    with _readable(name):
        read = objects.read_fasttext if suffix == ".txt" and objects.is_fasttext(path) else OBJECTS.get(suffix)
        if may_be_log and read is objects.read_json_lines:
            read = partial(objects.read_json_lines, torn=torn)
        if read is None:
            notes: list[str] = []
            table = _spreadsheet_table(
                name, lambda width: SPREADSHEETS[suffix](path, name, wanted, width, notes), wanted, columns
            )
            table.notes = notes
        else:

            def rows() -> Iterator[Row]:
                return (Row(line, with_columns(cells, wanted)) for line, cells in read(path, name))

            # An object may leave keys out, so the columns are known only after a pass over all of them.
            keys = dict.fromkeys(key for _, cells in rows() for key in cells)
            table = Table(name, list(keys), rows())
    if not table.columns:
        raise UserError(f"{name} has no rows. Export it again, or take it out of params.yaml.")
    table.rows = _guarded(name, table.rows, torn)
    return table


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise UserError(f'{name} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None
    except OSError as error:
        raise UserError(f"{name} cannot be read ({error.strerror or error}). Check its path.") from None


def _guarded(name: str, rows: Iterator[Row], torn: set[int]) -> Iterator[Row]:
    with _readable(name):
        yield from rows
    if torn:
        log.warning(
            "%s: skipped %s, %s line %s. That happens when a server stops as it writes. The other lines were read.",
            name,
            counted(len(torn), "torn line"),
            "the first at" if len(torn) > 1 else "at",
            min(torn),
        )


def _spreadsheet_table(
    name: str,
    read: Callable[[int | None], Iterator[spreadsheets.Line]],
    wanted: Sequence[str],
    columns: Sequence[str] | None,
) -> Table:
    lines = (line for line in read(len(columns) if columns else None) if any(map(str.strip, line[1])))
    head = list(islice(lines, spreadsheets.HEAD))
    if spreadsheets.has_header(head, wanted):  # a file's own header wins
        columns = None
    start = 0 if columns else spreadsheets.find_header(head, wanted)[1]
    header = [cell.strip() for cell in columns or dict(head).get(start, [])]
    while header and not header[-1]:
        header.pop()
    table = Table(name, _distinct(header, wanted))
    table.skipped += [(line, "above the header") for line, _ in head if line < start]
    body = [line for line in head if line[0] > start]
    if len(body) > 1 and all(cell.startswith('{"ImportId"') for cell in body[1][1] if cell):
        table.skipped += [(body.pop(0)[0], "a further header, as Qualtrics writes") for _ in range(2)]
    table.rows = _spreadsheet_rows(table, header, chain(body, lines))
    return table


def _distinct(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A repeated name gets its position, unless it is wanted: `Table.column` then refuses to choose."""
    kept, seen, names = set(map(normalise, wanted)), set(), []
    for position, name in enumerate(header, 1):
        repeated = name in seen and normalise(name) not in kept
        names.append(f"{name or 'column'} {position}" if repeated or not name else name)
        seen.add(name)
    return names


def _spreadsheet_rows(table: Table, header: Sequence[str], lines: Iterable[spreadsheets.Line]) -> Iterator[Row]:
    width, folded = len(header), list(map(normalise, header))
    repeated = [name for name, count in Counter(table.columns).items() if count > 1]
    for line, cells in lines:
        if any(map(str.strip, cells[width:])):
            raise UserError(
                f"{table.name}, line {line} has {len(cells)} cells, and the table has {width} columns. "
                "Put quotation marks around a cell that holds the separator, or name every column."
            )
        if sum(map(len, cells)) > MAX_CHARACTERS:
            raise UserError(f"{table.name}, line {line}: {TOO_LONG}")
        # A file that was joined on may bring its byte-order mark along.
        if width > 1 and all(normalise(a.lstrip("\ufeff")) == b for a, b in zip([*cells, ""], folded, strict=False)):
            table.skipped.append((line, "repeats the header"))
        elif cells == ["```"]:
            table.skipped.append((line, "ends a Markdown block"))
        else:
            pairs = list(zip_longest(table.columns, cells[:width], fillvalue=""))
            lists: dict[str, Any] = {
                name: [cell for key, cell in pairs if key == name and cell.strip()] or None for name in repeated
            }
            yield Row(line, dict(pairs) | lists if lists else dict(pairs))


def open_states(file: Path, state: State, headerless: list[str] | None, name: str | None = None) -> tuple[Table, State]:
    """By the columns that the model was trained on, or by `state`, or with no header where training had none."""
    for named in (state, None):
        table = open_table(file, state_columns(named), name=name, may_be_log=True)
        if set(map(normalise, state_columns(named))) <= set(map(normalise, table.columns)):
            # Questions of a record's own may be about any part of its state.
            table.trained = None if named or "questions" in table.columns else state
            return table, named
    if headerless and file.suffix.lower() in SPREADSHEETS:
        return open_table(file, state_columns(state), columns=headerless, name=name), state
    raise UserError(
        f"{table.name} lacks what the model reads, {listed(state_columns(state))}. "
        f"Its columns are {listed(table.columns, 40)}. Rename them, or add a header."
    )
