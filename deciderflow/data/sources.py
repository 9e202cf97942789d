"""The user's files as entries. Every row becomes an entry or is set aside."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams
from deciderflow.core.text import as_text, normalise, quoted
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.data.cells import cell_reader, label_columns
from deciderflow.data.dialects import record_reader, record_state_reader
from deciderflow.data.entries import Aside, Entry
from deciderflow.data.tables.table import open_table, state_columns
from deciderflow.data.upstream_cache import CACHE_SUFFIXES, read_cache


class Remarks(NamedTuple):
    """What reading has to say."""

    rows: list[Aside]
    notes: list[str]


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
                remarks.rows.append(Aside(name, entry.line, "no state" if entry.state is None else "no label"))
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


def _read_cache(path: Path, name: str, origin: Split, data: DataParams, remarks: Remarks) -> Iterator[Entry]:
    if data.questions or data.group or data.time:
        raise UserError(f"{name} has no columns. Take `questions`, `group` and `time` out of `data` in params.yaml.")
    return read_cache(path, name, origin, bool(data.test), remarks.rows)


def _read_table(path: Path, name: str, origin: Split, data: DataParams, remarks: Remarks) -> Iterator[Entry]:
    wanted = [*state_columns(data.state), *label_columns(data).values(), *filter(None, [data.group, data.time])]
    table = open_table(path, wanted, columns=data.columns, name=name)
    labels_of = cell_reader(table, data) if data.questions else record_reader(table)
    state_of = table.state_reader(data.state) if data.questions else record_state_reader(table, data.state)
    group = table.column(data.group) if data.group else None
    time = table.column(data.time) if data.time and origin == "train" else None
    for row in table.rows:
        key = as_text(row.cells.get(group)).strip() if group else ""
        entry = Entry(name, row.line, origin, state_of(row), labels_of(row), key)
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
