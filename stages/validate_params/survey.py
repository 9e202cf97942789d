"""What the defaults need to know of the data before it is prepared: how much there is, and in what language."""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.artifacts.inputs import DataFile
from deciderflow.core.data import language
from deciderflow.core.data.tables import open_table, state_columns
from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.params.data import DataParams
from deciderflow.core.workspace import Workspace


class Survey(NamedTuple):
    rows: int
    foreign_share: float

    @property
    def foreign(self) -> bool:
        return self.foreign_share >= language.FOREIGN_SHARE


def survey(workspace: Workspace, data: DataParams, files: Sequence[DataFile], memory: str = "rows") -> Survey | None:
    """None for files that are no table, or whose fault prepare_data will tell. No file is read twice."""
    path, known = workspace.local / f"{memory}.json", {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(path.read_bytes())
    reading = repr((data.state, data.columns, inspect.getsource(language)))
    keys = [text_hash(reading + repr(file)) for file in files]
    try:
        surveys = [
            Survey(*known[key]) if key in known else _read(workspace, data, file)
            for key, file in zip(keys, files, strict=True)
        ]
    except UserError:
        return None
    write_text(path, json.dumps(dict(zip(keys, surveys, strict=True))))
    rows = sum(part.rows for part in surveys)
    return Survey(rows, sum(part.rows * part.foreign_share for part in surveys) / max(1, rows))


def _read(workspace: Workspace, data: DataParams, file: DataFile) -> Survey:
    table = open_table(workspace.root / file.path, state_columns(data.state), columns=data.columns)
    state_of, rows = table.state_reader(data.state), 0

    def states() -> Iterator[JsonValue]:
        nonlocal rows
        for row in table.rows:
            rows += 1
            if (state := state_of(row)) is not None:
                yield state

    share = language.foreign_share(states())
    return Survey(rows, share)
