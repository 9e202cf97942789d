"""Rows between their files and their splits. They wait on disk, so memory does not grow with the text."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.workspace import Split


class Entry(NamedTuple):
    source: str
    line: int
    origin: Split  # the key of `data` that named its file
    state: JsonValue
    labels: dict[str, Any]  # by question id, in the form that its `Labels` reads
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
    """Entries in a temporary file, to be read as often as needed."""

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
