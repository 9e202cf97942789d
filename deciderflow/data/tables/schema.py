"""Which columns of a state are numbers, dates and categories, as training found them. All else is its text."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from zlib import crc32

import numpy as np
from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.text import as_text, quoted
from deciderflow.data.prompts import render_state
from deciderflow.data.records import Record
from deciderflow.data.tables.cells import (
    Readings,
    is_ambiguous,
    moment_of,
    plain_date,
    read_date,
    read_number,
    respelt,
    spelling,
)
from deciderflow.data.tables.table import Row, Table

Kind = Literal["number", "date", "category"]
SCHEMA_FILE = "columns.json"
READERS: dict[str, Callable[[JsonValue], Readings]] = {"number": read_number, "date": read_date}
LEAST_READ = 0.9  # of the filled cells of a number or a date
MOST_CATEGORIES, MOST_RARE = 200, 0.1  # a column with more values, or more rows whose value is new, is text
CATEGORY_WORDS, CATEGORY_CHARACTERS = 3, 30  # on average. A longer cell has a meaning to read
QUANTILES = np.linspace(0, 1, 17)
MARGIN = 0.5  # of a column's range. A value further out than this is far outside training
MARGIN_DAYS = 730  # at the least, since every new record is later than the training data


class Column(Frozen):
    name: str  # empty where the state is a single cell
    kind: Kind
    style: str | None = None  # that an ambiguous cell is read in. None: no cell had a fraction, or needed one
    percent: bool = False
    words: tuple[int, ...] = ()  # its categories, or what stood in place of a value, as hashes
    quantiles: tuple[tuple[float, ...], ...] = ()  # of each feature of a number or a date

    @property
    def title(self) -> str:
        return quoted(self.name) if self.name else "the state"

    def value(self, cell: JsonValue) -> float | None:
        readings = READERS[self.kind](cell)
        if not is_ambiguous(readings):
            return next(iter(readings.values()), None)
        if self.style is None and self.kind == "number":  # among whole numbers, the mark parts the thousands
            return max(readings.values(), key=abs)
        return readings.get(self.style or "")

    def features(self, cell: JsonValue) -> list[float]:
        """NaN where the value is missing, or the category new."""
        if self.kind == "category":
            found = _hash(cell)
            return (
                [float(word == found) for word in self.words] if found in self.words else [math.nan] * len(self.words)
            )
        if (value := self.value(cell)) is None:
            return [math.nan] * (1 if self.kind == "number" else 5)
        if self.kind == "number":
            return [value]
        moment = moment_of(value)
        return [value // 1, moment.weekday(), moment.day, moment.month, moment.hour + moment.minute / 60]

    def misfit(self, cell: JsonValue) -> str | None:
        """Why training says nothing about this cell."""
        if self.kind == "category" or not spelling(cell):
            return None
        if (value := self.value(cell)) is None:
            return None if _hash(cell) in self.words else f"which cannot be read as a {self.kind}"
        low, high = self.quantiles[0][0], self.quantiles[0][-1]
        if "%" in as_text(cell) and not self.percent and high > 1:
            return "a percentage, where training had plain numbers"
        margin = max(MARGIN * (high - low), MARGIN_DAYS * (self.kind == "date"))
        if low - margin <= value <= high + margin and not (self.kind == "number" and value < 0 <= low):
            return None
        return f"far outside training, which had {self.span}"

    @property
    def span(self) -> str:
        ends = self.quantiles[0][0], self.quantiles[0][-1]
        return " to ".join(f"{moment_of(end):%Y-%m-%d}" if self.kind == "date" else f"{end:,.7g}" for end in ends)

    @property
    def example(self) -> JsonValue:
        """The median. No category is known by name."""
        if self.kind == "category":
            return "Your category"
        middle = self.quantiles[0][len(QUANTILES) // 2]
        return f"{moment_of(middle):%Y-%m-%d}" if self.kind == "date" else f"{middle:.6g}"

    def describe(self) -> str:
        return f"a category of {len(self.words)}" if self.kind == "category" else f"a {self.kind}, {self.span}"


class Schema(StoredFile):
    """With no columns, the whole state is text."""

    columns: tuple[Column, ...] = ()
    has_text: bool = True

    @classmethod
    def of(cls, folder: Path) -> "Schema":
        return cls.read(folder / SCHEMA_FILE) if (folder / SCHEMA_FILE).exists() else cls()

    def text(self, state: JsonValue) -> str:
        """What a sentence encoder reads. Without the columns' names, a row costs no more than its texts."""
        if not self.columns:
            return render_state(state)
        typed = {column.name for column in self.columns}
        return "\n".join(filter(None, (as_text(cell).strip() for name, cell in _cells(state) if name not in typed)))

    def paired(self, state: JsonValue) -> Iterator[tuple[Column, JsonValue]]:
        cells = dict(_cells(state)) if self.columns else {}
        return ((column, cells.get(column.name)) for column in self.columns)

    def misfits(self, state: JsonValue) -> list[str]:
        """A phrase for each cell that keeps an answer from clearing."""
        pairs = list(self.paired(state))
        if not (self.has_text or any(spelling(cell) for _, cell in pairs)):
            return ["every column that the model reads is empty"]
        found = ((column, cell, column.misfit(cell)) for column, cell in pairs)
        return [f"{column.title} is {quoted(as_text(cell))}, {why}" for column, cell, why in found if why]

    def settled(self, records: Sequence[Record]) -> list[Record]:
        """Each file may have its own style."""
        by_file = defaultdict(list)
        for record in records if self.columns else ():
            by_file[record.source].append(record.state)
        settlers, found = {name: Settler(self, states.copy) for name, states in by_file.items()}, list(records)
        for place, record in enumerate(records if self.columns else ()):
            with suppress(ValueError):
                found[place] = replace(record, state=settlers[record.source](record.state))
        return found


@dataclass
class Settler:
    """Reads ambiguous cells as the rest of their file or request is written, and failing that as training's were."""

    schema: Schema
    states: Callable[[], Iterable[JsonValue]]  # gone through only if a cell is ambiguous

    def __call__(self, state: JsonValue) -> JsonValue:
        """With those cells respelt that the model would misread. Raises ValueError where nothing settles one."""
        for column, cell in self.schema.paired(state):
            if column.kind in READERS and is_ambiguous(readings := READERS[column.kind](cell)):
                styles, value = self._styles[column.name], column.value(cell)
                if len(styles) > 1 or (not styles and value is None):
                    raise ValueError(ambiguity(column, cell))
                if styles and readings[style := min(styles)] != value:
                    plain = respelt(cell, style)
                    state = state | {column.name: plain} if isinstance(state, dict) else plain
        return state

    @cached_property
    def _styles(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        for state in self.states():
            for column, cell in self.schema.paired(state):
                if column.kind in READERS and len(readings := READERS[column.kind](cell)) == 1:
                    found[column.name].update(readings)
        # One column in a new style shows that the whole table was saved so.
        new: dict[str, set[str]] = defaultdict(set)
        for column in self.schema.columns:
            if column.style not in found[column.name]:
                new[column.kind] |= found[column.name]
        return {column.name: found[column.name] or new[column.kind] for column in self.schema.columns}


def settled_reader(
    schema: Schema, state_of: Callable[[Row], JsonValue], reopen: Callable[[], Table]
) -> Callable[[Row], JsonValue]:
    """`state_of` for a model with this schema. `reopen` gives the file from its start."""
    settler = Settler(schema, lambda: map(state_of, reopen().rows))

    def read(row: Row) -> JsonValue:
        try:
            return settler(state_of(row))
        except ValueError as error:
            raise UserError(f"{reopen().name}, line {row.line}: {error}") from None

    return read


def ambiguity(column: Column, cell: JsonValue) -> str:
    one, other = (quoted(respelt(cell, style)) for style in READERS[column.kind](cell))
    return (
        f"{column.title} is {quoted(as_text(cell))}, which could be {one} or {other}, and its other cells do not "
        f"settle which. Write its {column.kind}s in that form."
    )


def kind_of_cells(cells: Iterable[JsonValue]) -> Kind | None:
    """None for text."""
    counts = Counter(map(spelling, cells))
    rows, filled = counts.total(), counts.total() - counts.pop("", 0)
    if not filled or any(text.startswith(("{", "[")) for text in counts):
        return None
    for kind in ("number", "date"):
        if sum(count for text, count in counts.items() if READERS[kind](text)) >= LEAST_READ * filled:
            return kind
    words, characters = np.average([(len(text.split()), len(text)) for text in counts], 0, list(counts.values()))
    recurs = len(counts) <= MOST_CATEGORIES and list(counts.values()).count(1) <= MOST_RARE * min(rows, 2 * filled)
    return "category" if recurs and words <= CATEGORY_WORDS and characters <= CATEGORY_CHARACTERS else None


def learn_schema(records: Sequence[Record], notes: list[str] | None = None) -> Schema:
    """`notes` gets a sentence for each column that cannot be read as what it seems to be."""
    distinct = {render_state(record.state): dict(_cells(record.state)) for record in records}.values()
    names = Counter(name for cells in distinct for name in cells)
    table = {name: [cells.get(name) for cells in distinct] for name in names if 2 * names[name] > len(distinct)}
    kinds = {name: kind for name, cells in table.items() if (kind := kind_of_cells(cells))}
    if kinds.get("") == "category":  # short messages that recur
        del kinds[""]
    columns = []
    for column in styled_columns(table, kinds):
        if not (doubtful := unsettled(column, table[column.name])):
            columns.append(column)
        elif notes is not None:
            record = next(record for record in records if (column.name, doubtful) in _cells(record.state))
            notes.append(
                f"{record.source}, line {record.line}: {ambiguity(column, doubtful)} Until then it is read as text."
            )
    draft = Schema(columns=tuple(columns))
    rows = [dict(_cells(record.state)) for record in draft.settled(records)] if columns else []
    return Schema(
        columns=tuple(_measured(column, [cells.get(column.name) for cells in rows]) for column in columns),
        has_text=not columns or any(draft.text(record.state) for record in records),
    )


def styled_columns(table: Mapping[str, Sequence[JsonValue]], kinds: Mapping[str, Kind]) -> Iterator[Column]:
    """Each in the style that most of its cells show, or else most of the table's."""
    votes, pooled = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for name, kind in kinds.items():
        found = map(READERS[kind], table[name]) if kind in READERS else ()
        votes[name].update(style for readings in found if len(readings) == 1 for style in readings)
        pooled[kind] += votes[name]
    for name, kind in kinds.items():
        shown = (votes[name] or pooled[kind]).most_common(1)
        style = shown[0][0] if shown else _likely_mark(table[name]) if kind == "number" else None
        yield Column(name=name, kind=kind, style=style)


def plain_speller(sample: Sequence[JsonValue]) -> Callable[[JsonValue], JsonValue]:
    """From a row like those of the sample to one with its numbers as in `1234.5`, and its dates in ISO 8601."""
    rows = [state for state in sample if isinstance(state, dict)]
    table = {name: [row.get(name) for row in rows] for name in (rows[0] if rows else ())}
    kinds = {name: kind for name, cells in table.items() if (kind := kind_of_cells(cells)) and kind in READERS}
    columns = list(styled_columns(table, kinds))

    def plain(state: JsonValue) -> JsonValue:
        if not (columns and isinstance(state, dict)):
            return state
        cells = dict(state)
        for column in columns:
            if isinstance(cell := state.get(column.name), str) and (value := column.value(cell)) is not None:
                cells[column.name] = plain_date(value) if column.kind == "date" else as_text(value)
        return cells

    return plain


def unsettled(column: Column, cells: Sequence[JsonValue]) -> JsonValue:
    """A cell of the training data that nothing tells how to read."""
    read = READERS.get(column.kind)
    return next((cell for cell in cells if is_ambiguous(read(cell))), None) if read and not column.style else None


def _likely_mark(cells: Sequence[JsonValue]) -> str | None:
    """Where every mark has three digits after it. Beside 845, `1.234` is in thousands. A dot is otherwise decimal."""
    found = [readings for cell in cells if (readings := read_number(cell))]
    marks = {"." if abs(readings["."]) < abs(readings[","]) else "," for readings in found if is_ambiguous(readings)}
    largest = max((abs(readings["."]) for readings in found if not is_ambiguous(readings)), default=0)
    if len(marks) == 1 and 100 <= largest < 1000:
        return "," if marks == {"."} else "."
    return "." if marks == {"."} else None


def _measured(column: Column, cells: Sequence[JsonValue]) -> Column:
    if column.kind == "category":
        counts = Counter(map(_hash, cells))
        return column.model_copy(update={"words": tuple(sorted(word for word in counts if counts[word] > 1))})
    found = {
        "quantiles": tuple(map(tuple, np.nanquantile(list(map(column.features, cells)), QUANTILES, 0).T.tolist())),
        "words": tuple(sorted({_hash(cell) for cell in cells if spelling(cell) and column.value(cell) is None})),
        "percent": any("%" in as_text(cell) for cell in cells),
    }
    return column.model_copy(update=found)


def _cells(state: JsonValue) -> Iterable[tuple[str, JsonValue]]:
    return state.items() if isinstance(state, dict) else [("", state)]


def _hash(cell: JsonValue) -> int:
    """So that a model holds no word of its training data. A data frame makes 7.0 of the 7 in a file."""
    return crc32(spelling(cell).removesuffix(".0").encode(errors="replace"))
