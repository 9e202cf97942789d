"""The Arrow files that hold prepared records."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, overload

import pyarrow as pa

from deciderflow.core.questions import Question
from deciderflow.core.workspace import OtherQuestions, Split, Workspace
from deciderflow.data.records import Decision, Record, fixed_questions, model_labelled

BATCH_BYTES = 4_000_000
DECISION = pa.struct(
    [
        ("id", pa.string()),
        ("question", pa.string()),  # as JSON; null where it is the fixed question of that id
        ("label", pa.string()),
        ("target", pa.list_(pa.float64())),
    ]
)
SCHEMA = pa.schema(
    [
        ("state", pa.string()),  # as JSON
        ("decisions", pa.list_(DECISION)),
        ("group", pa.string()),
        ("source", pa.string()),
        ("line", pa.int64()),
    ]
)


@contextmanager
def record_writer(path: Path, fixed: Mapping[str, Question]) -> Iterator[Callable[[Record], None]]:
    """Each file fills its own batches, so that a split's bytes do not depend on the rows of another."""
    rows: list[dict[str, Any]] = []
    size = 0

    def add(record: Record) -> None:
        nonlocal rows, size
        rows.append(row := _encode(record, fixed))
        size += len(row["state"]) + sum(100 + len(question or "") for _, question, _, _ in row["decisions"])
        if size >= BATCH_BYTES:
            file.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMA))
            rows, size = [], 0

    with pa.ipc.new_file(path, SCHEMA) as file:
        yield add
        file.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMA))


def write_records(path: Path, records: Iterable[Record], fixed: Mapping[str, Question] | None = None) -> None:
    with record_writer(path, fixed or {}) as add:
        for record in records:
            add(record)


def _encode(record: Record, fixed: Mapping[str, Question]) -> dict[str, Any]:
    decisions = [
        (decision.id, None if decision.id in fixed else decision.question.key, decision.label, decision.target)
        for decision in record.decisions
    ]
    state = json.dumps(record.state, ensure_ascii=False)
    return {"state": state, "decisions": decisions, "group": record.group, "source": record.source, "line": record.line}


@lru_cache(maxsize=4096)
def _parse_question(text: str) -> Question:
    return Question.model_validate_json(text)


class RecordFile(Sequence[Record]):
    """A split, mapped into memory and decoded only where it is read."""

    def __init__(self, path: Path, fixed: Mapping[str, Question]) -> None:
        self._table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self._fixed = fixed

    def __len__(self) -> int:
        return int(self._table.num_rows)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        found = range(len(self))[index]
        if isinstance(found, range):
            return [self[place] for place in found]
        return self._decode(self._table.slice(found, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Record]:
        for batch in self._table.to_batches(max_chunksize=1024):
            yield from map(self._decode, batch.to_pylist())

    def _decode(self, row: dict[str, Any]) -> Record:
        decisions = [
            Decision(id, _parse_question(question) if question else self._fixed[id], label, target)
            for id, question, label, target in map(dict.values, row["decisions"])
        ]
        return Record(json.loads(row["state"]), decisions, row["group"], row["source"], row["line"])


def open_split(workspace: Workspace, split: Split) -> RecordFile:
    return RecordFile(workspace.split(split), fixed_questions(workspace).questions)


def open_unlabelled(workspace: Workspace) -> RecordFile:
    """The states that no person has labelled. Those with decisions, which come first, have a language model's."""
    return RecordFile(workspace.unlabelled, fixed_questions(workspace).questions)


def open_model_labelled(workspace: Workspace) -> list[Record]:
    return model_labelled(open_unlabelled(workspace))


def open_other_questions(workspace: Workspace, name: OtherQuestions) -> Sequence[Record]:
    path = workspace.data / f"{name}.arrow"
    return RecordFile(path, {}) if path.exists() else []


def learnt_records(workspace: Workspace) -> list[Record]:
    """The validation set, and then the training set."""
    return [*open_split(workspace, "validation"), *open_split(workspace, "train")]
