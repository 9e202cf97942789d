"""Prepared records, and the Arrow files that hold them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.core.data.questions import Question
from deciderflow.core.files import StoredFile
from deciderflow.core.workspace import Split, Workspace

UNKNOWN = -1
NONE = "(none)"  # the label of a state that fits no option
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


class FixedQuestions(StoredFile):
    """out/data/questions.json: the questions that are the same in every record that asks them."""

    questions: dict[str, Question]
    complete: bool  # no record asks any other


@dataclass(frozen=True, slots=True)
class Decision:
    id: str
    question: Question
    label: str  # one of `question.names`, unless it is NONE, or an unknown case in the test set
    target: Sequence[float] | None = None  # a soft label, by option

    @property
    def answer(self) -> int:
        """The label's place among the options, or UNKNOWN."""
        return self.question.names.index(self.label) if self.label in self.question.names else UNKNOWN

    @property
    def one_hot(self) -> list[float]:
        return [float(name == self.label) for name in self.question.names]


@dataclass(frozen=True, slots=True)
class Record:
    state: JsonValue
    decisions: Sequence[Decision]  # only the labelled ones
    group: str = ""  # equal for records that are not independent, and so share a split
    source: str = ""
    line: int = 0


def as_arrow_row(record: Record, fixed: Mapping[str, Question]) -> dict[str, Any]:
    decisions = [
        {
            "id": decision.id,
            "question": None if decision.id in fixed else decision.question.key,
            "label": decision.label,
            "target": decision.target,
        }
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
            return [self[each] for each in found]
        return self._decode(self._table.slice(found, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Record]:
        for batch in self._table.to_batches(max_chunksize=1024):
            yield from map(self._decode, batch.to_pylist())

    def _decode(self, row: dict[str, Any]) -> Record:
        decisions = [
            Decision(
                each["id"],
                _parse_question(each["question"]) if each["question"] else self._fixed[each["id"]],
                each["label"],
                each["target"],
            )
            for each in row["decisions"]
        ]
        return Record(json.loads(row["state"]), decisions, row["group"], row["source"], row["line"])


def fixed_questions(workspace: Workspace) -> FixedQuestions:
    return FixedQuestions.read(workspace.data / "questions.json")


def open_split(workspace: Workspace, split: Split) -> RecordFile:
    return RecordFile(workspace.split(split), fixed_questions(workspace).questions)


def open_unlabelled(workspace: Workspace) -> RecordFile:
    return RecordFile(workspace.unlabelled, {})


def learnt_records(workspace: Workspace) -> list[Record]:
    """The validation set, and then the training set."""
    return [*open_split(workspace, "validation"), *open_split(workspace, "train")]


def group_numbers(records: Iterable[Record]) -> NDArray[np.intp]:
    """Equal for records that are not independent."""
    groups: dict[str | int, int] = {}
    return np.array(
        [groups.setdefault(record.group or index, len(groups)) for index, record in enumerate(records)], np.intp
    )


def random_subset(count: int, limit: int | None, seed: int) -> NDArray[np.int64]:
    if limit is None or limit >= count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, limit, replace=False))
