"""The user's files as entries. Every row becomes an entry or is set aside."""

import json
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.core.text import MAX_CHARACTERS, TOO_LONG, as_text, normalise, quoted
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.data.dialects import Label, record_reader, record_state_reader
from deciderflow.data.forgotten import ForgottenList
from deciderflow.data.labels import cell_reader
from deciderflow.data.prompts import parse_question
from deciderflow.data.tables.table import open_table, state_columns

NO_LABEL, FORGOTTEN = "no label", "forgotten"
CACHE_SUFFIXES = (".pkl", ".pickle")
CACHE_MODULES = ("decider.data.core", "decider.data", "__main__")  # by how the cache was built


class Entry(NamedTuple):
    source: str
    line: int
    origin: Split  # the key of `data` that named its file
    state: JsonValue
    labels: dict[str, Any]  # by question id, in the form that `TableLabels` or `RecordLabels` reads
    group: str = ""
    time: float = 0
    only_trains: bool = False

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"


class Aside(NamedTuple):
    source: str
    line: int
    reason: str


class Spool:
    """Entries in a temporary file, to be read as often as needed, so that memory does not grow with the text."""

    def __init__(self, file: IO[bytes], entries: Iterable[Entry]) -> None:
        self._file = file
        self._batches = 0
        plain = map(tuple, entries)
        while batch := list(islice(plain, 256)):
            pickle.dump(batch, file)
            self._batches += 1

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        for _ in range(self._batches):
            yield from map(Entry._make, pickle.load(self._file))


class Remarks(NamedTuple):
    """What reading has to say, and what it must skip."""

    rows: list[Aside]
    notes: list[str]
    forgotten: ForgottenList  # whose rows are set aside


def read_entries(
    root: Path, files: Mapping[Split, Sequence[str]], added: Sequence[str], data: DataParams, remarks: Remarks
) -> Iterator[Entry]:
    sources = [
        (_read_cache if name.lower().endswith(CACHE_SUFFIXES) else _read_table, name, origin)
        for origin in SPLITS
        for name in files.get(origin, [])
    ]
    for read, name, origin in [*sources, *((_read_added, name, SPLITS[0]) for name in added)]:
        for entry in read(root / name, name, origin, data, remarks):
            if entry.state is None or not entry.labels:
                remarks.rows.append(Aside(name, entry.line, "no state" if entry.state is None else NO_LABEL))
            else:
                yield entry


def _read_added(path: Path, name: str, origin: Split, data: DataParams, remarks: Remarks) -> Iterator[Entry]:
    """They have no group and no time, and may lack a later question. An empty cell is one that nobody looked at."""
    present = set(map(normalise, open_table(path, state_columns(data.state), name=name).columns))
    questions = {
        id: params.model_copy(update={"empty_means_none": False})
        for id, params in data.questions.items()
        if normalise(params.column or id) in present
    }
    own = data.model_copy(update={"questions": questions or data.questions, "group": None, "time": None})
    return (entry._replace(only_trains=True) for entry in _read_table(path, name, origin, own, remarks))


def _read_table(path: Path, name: str, origin: Split, data: DataParams, remarks: Remarks) -> Iterator[Entry]:
    labels = [params.column or id for id, params in data.questions.items()]
    wanted = [*state_columns(data.state), *labels, *filter(None, [data.group, data.time])]
    table = open_table(path, wanted, columns=data.columns, name=name)
    labels_of = cell_reader(table, data) if data.questions else record_reader(table)
    state_of = table.state_reader(data.state) if data.questions else record_state_reader(table, data.state)
    group = table.column(data.group) if data.group else None
    time = table.column(data.time) if data.time and origin == "train" else None
    for row in table.rows:
        if remarks.forgotten.has(row.cells, state := state_of(row)):
            remarks.rows.append(Aside(name, row.line, FORGOTTEN))
            continue
        key = as_text(row.cells.get(group)).strip() if group else ""
        entry = Entry(name, row.line, origin, state, labels_of(row), key)
        if not (time and entry.labels):
            yield entry
        elif written := as_text(row.cells.get(time)).strip():
            yield entry._replace(time=_timestamp(written, data.time_format, entry.place))
        else:
            remarks.rows.append(Aside(name, row.line, "no time"))
    remarks.rows.extend(Aside(name, line, reason) for line, reason in table.skipped)
    remarks.notes.extend(table.notes)


def _timestamp(text: str, pattern: str | None, place: str) -> float:
    try:
        moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
    except (ValueError, re.error):
        raise UserError(
            f"{place}: the time {quoted(text)} is not written as {pattern or '2025-03-31 or 2025-03-31 14:05'}. "
            "Mend it, or say how it is written, as in `data.time_format: '%d/%m/%Y %H:%M'`."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class _Plain:
    """Holds the fields of a pickled object, and has no behaviour for a pickle to call."""


class _RecordUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module in CACHE_MODULES and name in ("Example", "Q"):
            return _Plain
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only decider-ai's Example and Q are admitted")


def _read_cache(path: Path, name: str, origin: Split, data: DataParams, remarks: Remarks) -> Iterator[Entry]:
    """decider-ai's own data cache: a pickle of (training examples, {task: evaluation examples}).

    An entry's line is the example's number. The evaluation examples are the test set, unless there is another.
    """
    if data.questions or data.group or data.time:
        raise UserError(f"{name} has no columns. Take `questions`, `group` and `time` out of `data` in params.yaml.")
    aside = remarks.rows
    for line, (example, held_out) in enumerate(_examples(path, name), 1):
        try:
            labels = _example_labels(example)
            state = str(example.context)
            state.encode()
        except ValueError as error:
            aside.append(Aside(name, line, f"decider-ai could not serve it: {error}"))
            continue
        except (AttributeError, IndexError, TypeError) as error:
            raise UserError(f"{name}, example {line} is damaged ({error}). Build the cache again.") from None
        if len(state) > MAX_CHARACTERS:
            raise UserError(f"{name}, example {line}: {TOO_LONG}")
        if remarks.forgotten.has({}, state):
            aside.append(Aside(name, line, FORGOTTEN))
        elif getattr(example, "image", None):
            aside.append(Aside(name, line, "it has an image"))
        elif held_out and origin == "train" and data.test:
            aside.append(Aside(name, line, "an evaluation example, and another test set is given"))
        elif not held_out and origin != "train":
            aside.append(Aside(name, line, f"a training example in data.{origin}"))
        else:
            split = "test" if held_out and origin == "train" else origin
            yield Entry(name, line, split, state if state.strip() else None, labels)


def _examples(path: Path, name: str) -> list[tuple[Any, bool]]:
    try:
        with path.open("rb") as stream:
            train, evaluations = _RecordUnpickler(stream).load()
        held_out = [(example, True) for task in evaluations.values() for example in task]
        return [(example, False) for example in train] + held_out
    except Exception as error:  # the pickle module documents no closed list
        raise UserError(f"{name} is no decider-ai data cache: {error}. Export it as JSON Lines instead.") from None


def _example_labels(example: Any) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for number, asked in enumerate(example.qs, 1):
        if asked.gold >= 0:
            options = list(asked.options)
            shape = {"type": "noul"} if options == ["no", "yes"] else {"type": "choice", "criteria": options}
            question = parse_question(json.dumps({"instructions": asked.text, **shape}))
            id = str(example.task) if len(example.qs) == 1 else f"{example.task}/{number}"
            labels[id] = (question.key, question.names[asked.gold], None)
    return labels
